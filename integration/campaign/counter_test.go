package campaign

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// The counter's file holds one record: the sum, and the number of the turn that wrote it.
const counterName, recordSize = "counter", 8

// A counter is the model of that file. Since each turn knows the one before it, a write that undoes another is found even
// if lost locks leave the sum in doubt.
type counter struct {
	mu sync.Mutex
	// turns starts with one that stands for the empty record.
	turns []turn
	// floor is the highest sum that has been confirmed.
	floor uint32
}

// A turn is one addition. It is confirmed if its lock was released without an error, and otherwise may or may not count.
type turn struct {
	sum, previous uint32
	confirmed     bool
}

func parseRecord(record []byte) (sum, number uint32) {
	return binary.BigEndian.Uint32(record), binary.BigEndian.Uint32(record[4:])
}

// follow starts the turn after that of record, and returns its own.
func (c *counter) follow(record []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	sum, previous := parseRecord(record)
	c.turns = append(c.turns, turn{sum: sum + 1, previous: previous})
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, sum+1), uint32(len(c.turns)-1))
}

func (c *counter) confirm(record []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sum, number := parseRecord(record)
	c.turns[number].confirmed, c.floor = true, max(c.floor, sum)
}

func (c *counter) confirmedSum() uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.floor
}

// audit checks that every confirmed turn leads to the last record.
func (c *counter) audit(record []byte) error {
	if len(record) != recordSize {
		return fmt.Errorf("the counter has %d bytes", len(record))
	}
	sum, number := parseRecord(record)
	counted := map[uint32]bool{}
	for ; number != 0 && int(number) < len(c.turns); number = c.turns[number].previous {
		counted[number] = true
	}
	for number, turn := range c.turns {
		if turn.confirmed && !counted[uint32(number)] {
			return fmt.Errorf("turn %d was confirmed and then undone: the record is %x after %+v", number, record, c.turns)
		}
	}
	if int(sum) != len(counted) {
		return fmt.Errorf("the sum is %d after %d turns", sum, len(counted))
	}
	return nil
}

func (s *sharer) drawLock(exclusive bool) nfs.Lock {
	return nfs.Lock{Exclusive: exclusive, Offset: pick[int64](s.random, 0, 0, 4), Length: pick[int64](s.random, 0, recordSize)}
}

// underLock runs do under a lock on f, which release gives up. It reports whether the lock held throughout. A loss that
// nothing explains is an error.
func (s *sharer) underLock(f *nfs.File, l nfs.Lock, do, release func() error) (held bool, err error) {
	start := time.Now()
	if err = syscall.EAGAIN; s.random.IntN(3) == 0 {
		err = f.TryLock(l)
	}
	if errors.Is(err, syscall.EAGAIN) {
		err = f.Lock(l)
	}
	if s.notef("lock %+v: %v", l, err); err == nil {
		err = do()
	}
	released := release()
	s.notef("released: %v, after %v", released, err)
	for _, err := range []error{err, released} {
		if err != nil && !errors.Is(err, nfs.ErrLockLost) {
			return false, err
		}
	}
	if err == nil && released == nil {
		return true, nil
	}
	s.lostLocks.Add(1)
	lapsed := !s.prompt && time.Since(start) >= cmp.Or(s.config.Server.Lease, defaultLease)/2
	if !lapsed && !s.lateWrites && s.fired(harness.RevokeLocks(), harness.ExpireLease()) == 0 {
		return false, fmt.Errorf("the server had no cause to take the lock: %w", cmp.Or(err, released))
	}
	return false, nil
}

func unlocker(f *nfs.File) func() error { return func() error { return f.Unlock(0, 0) } }

func (s *sharer) openCounter() (err error) {
	if s.adding == nil {
		s.adding, err = s.client.OpenFile(s.ctx, counterName, os.O_RDWR|pick(s.random, 0, 0, os.O_SYNC), 0)
	}
	return err
}

// add takes a turn.
func (s *sharer) add() error {
	s.notef("add")
	if err := s.openCounter(); err != nil {
		return err
	}
	f, release := s.adding, unlocker(s.adding)
	if s.random.IntN(3) == 0 {
		s.adding, release = nil, f.Close
	}
	var before, after, written []byte
	floor, reboots := s.counter.confirmedSum(), s.harness.Load().Server.Reboots()
	held, err := s.underLock(f, s.drawLock(true), func() (err error) {
		if before, err = readRecord(f); err != nil {
			return err
		}
		s.idle()
		if after, err = s.peek(); err != nil {
			return err
		}
		written = s.counter.follow(before)
		s.notef("write %x over %x", written, before)
		if _, err = f.WriteAt(written, 0); err == nil {
			s.idle()
		}
		return err
	}, release)
	if !held {
		if err == nil && s.adding != nil && f.Sync() != nil { // A File that has lost data stays failed.
			if s.adding, err = nil, f.Close(); errors.Is(err, nfs.ErrLockLost) {
				err = nil
			}
		}
		return err
	}
	s.counter.confirm(written)
	s.additions.Add(1)
	// A reboot may take back what the holder of a lost lock had written in time.
	if !bytes.Equal(before, after) && s.harness.Load().Server.Reboots() == reboots {
		return fmt.Errorf("the record went from %x to %x under this sharer's lock", before, after)
	}
	return checkSum(before, floor)
}

func readRecord(f *nfs.File) ([]byte, error) {
	record := make([]byte, recordSize)
	_, err := f.ReadAt(record, 0)
	return record, err
}

// peek reads the record from the server, past the File and its lock.
func (s *sharer) peek() ([]byte, error) {
	handles := s.client.Handles()
	entry, err := handles.Lookup(s.ctx, nfs.Name{Dir: handles.Root(), Base: counterName})
	if err != nil {
		return nil, err
	}
	record := make([]byte, recordSize)
	_, err = handles.Read(s.ctx, entry.Handle, record, 0)
	return record, err
}

func checkSum(record []byte, floor uint32) error {
	if sum, _ := parseRecord(record); sum < floor {
		return fmt.Errorf("read the sum %d under a lock, after %d was confirmed", sum, floor)
	}
	return nil
}

// inspect reads the counter under a shared lock, after a read without one that the lock must outdate.
func (s *sharer) inspect() error {
	s.notef("inspect")
	f, err := s.client.Open(s.ctx, counterName)
	if err != nil {
		return err
	}
	record := make([]byte, recordSize)
	if _, err = f.Read(record[:1]); err != nil { // It reads the rest ahead.
		return errors.Join(err, f.Close())
	}
	s.idle()
	floor := s.counter.confirmedSum()
	held, err := s.underLock(f, s.drawLock(false), func() (err error) {
		_, err = io.ReadFull(f, record[1:])
		return err
	}, unlocker(f))
	if held {
		err = checkSum(record, floor)
	}
	return errors.Join(err, f.Close())
}

// cancelLock gives a lock up, which the server may have granted. If that stays there, the other sharers hang.
func (s *sharer) cancelLock() error {
	s.notef("cancelled lock")
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	f, err := s.client.OpenFile(ctx, counterName, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	wait := cancelSoon(s.random, cancel)
	err = f.Lock(s.drawLock(true))
	if wait(); errors.Is(err, context.Canceled) {
		s.cancelledLocks.Add(1)
	}
	for _, err := range []error{err, f.Close()} {
		if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, nfs.ErrLockLost) {
			return err
		}
	}
	return nil
}

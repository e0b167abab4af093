package locker

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// A Process stands for one that runs [Serve]. It has one file open at a time, and the methods of an [nfs.File] for it.
// It takes one call at a time.
type Process struct {
	requests, replies *os.File
	in                *json.Decoder
}

// New prepares dir for a process that is about to start.
func New(dir string) (*Process, error) {
	requests, err := os.Create(filepath.Join(dir, requestsName))
	if err != nil {
		return nil, err
	}
	replies, err := os.Create(filepath.Join(dir, repliesName))
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	return &Process{requests, replies, json.NewDecoder(follower{replies})}, nil
}

// Exit tells the process to end. It does not wait, since a power cut may have ended it already.
func (p *Process) Exit() error {
	return errors.Join(json.NewEncoder(p.requests).Encode(message{Op: opExit}), p.requests.Close(), p.replies.Close())
}

func (p *Process) call(request message) (reply message, err error) {
	if err := json.NewEncoder(p.requests).Encode(request); err != nil {
		return reply, err
	}
	if err := p.in.Decode(&reply); err != nil || reply.Errno == 0 {
		return reply, err
	}
	return reply, os.NewSyscallError(string(request.Op), reply.Errno)
}

func (p *Process) do(request message) error {
	_, err := p.call(request)
	return err
}

func flockOf(l nfs.Lock) unix.Flock_t {
	if l.Exclusive {
		return unix.Flock_t{Type: unix.F_WRLCK, Start: l.Offset, Len: l.Length}
	}
	return unix.Flock_t{Type: unix.F_RDLCK, Start: l.Offset, Len: l.Length}
}

// Open opens a file for reading and writing, and chooses the kind of its locks.
func (p *Process) Open(path string, kind Kind) error {
	return p.do(message{Op: opOpen, Path: path, Kind: kind})
}

// Close closes the file.
func (p *Process) Close() error { return p.do(message{Op: opClose}) }

// Sync calls fsync.
func (p *Process) Sync() error { return p.do(message{Op: opSync}) }

// Lock waits until it has taken l.
func (p *Process) Lock(l nfs.Lock) error { return p.do(message{Op: opLock, Lock: flockOf(l)}) }

// TryLock takes l without waiting.
func (p *Process) TryLock(l nfs.Lock) error { return p.do(message{Op: opTryLock, Lock: flockOf(l)}) }

// Unlock releases a range.
func (p *Process) Unlock(offset, length int64) error {
	return p.do(message{Op: opTryLock, Lock: unix.Flock_t{Type: unix.F_UNLCK, Start: offset, Len: length}})
}

// TestLock returns a lock that is in the way of l, if there is one.
func (p *Process) TestLock(l nfs.Lock) (held nfs.Lock, found bool, err error) {
	m, err := p.call(message{Op: opTest, Lock: flockOf(l)})
	if err != nil || m.Lock.Type == unix.F_UNLCK {
		return nfs.Lock{}, false, err
	}
	return nfs.Lock{Offset: m.Lock.Start, Length: m.Lock.Len, Exclusive: m.Lock.Type == unix.F_WRLCK}, true, nil
}

// ReadAt makes one pread.
func (p *Process) ReadAt(b []byte, offset int64) (int, error) {
	m, err := p.call(message{Op: opRead, Data: b, Offset: offset})
	if err == nil && len(m.Data) < len(b) {
		err = io.EOF
	}
	return copy(b, m.Data), err
}

// WriteAt makes one pwrite.
func (p *Process) WriteAt(b []byte, offset int64) (int, error) {
	m, err := p.call(message{Op: opWrite, Data: b, Offset: offset})
	if err == nil && len(m.Data) < len(b) {
		err = io.ErrShortWrite
	}
	return len(m.Data), err
}

//go:build fuse && linux

package integration

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
)

// A writeMethod is one way to write through a descriptor.
type writeMethod struct {
	name      string
	openFlags int
	op        childOp
	opFlags   int
	// stable means that the data is acknowledged as soon as the write returns.
	stable bool
}

var (
	writeMethods = []writeMethod{
		{"O_WRONLY", unix.O_WRONLY, opWrite, 0, false},
		{"O_RDWR", unix.O_RDWR, opWrite, 0, false},
		{"O_WRONLY|O_DSYNC", unix.O_WRONLY | unix.O_DSYNC, opWrite, 0, true},
		{"O_RDWR|O_SYNC", unix.O_RDWR | unix.O_SYNC, opWrite, 0, true},
		{"O_DIRECT", unix.O_RDWR | unix.O_DIRECT, opWrite, 0, true},
		{"writev", unix.O_WRONLY, opWritev, 0, false},
		{"RWF_DSYNC", unix.O_RDWR, opWritev, unix.RWF_DSYNC, true},
	}
	appendMethods = append(slices.Clip(writeMethods),
		writeMethod{"RWF_APPEND", unix.O_WRONLY, opWritev, unix.RWF_APPEND, false})
	rewriteMethods = append(slices.Clip(writeMethods),
		writeMethod{"O_TRUNC", unix.O_WRONLY | unix.O_TRUNC, opWrite, 0, false},
		writeMethod{"mmap", unix.O_RDWR, opMapWrite, unix.MS_ASYNC, false},
		writeMethod{"mmap and msync", unix.O_RDWR, opMapWrite, unix.MS_SYNC, true})
)

// write reports whether the data has been acknowledged, by the method itself or by an fsync that it drew.
func (p *program) write(fd int, m writeMethod, data []byte) (acknowledged bool) {
	p.do(childCall{Op: m.op, FD: fd, Flags: m.opFlags, Data: data})
	fsync := !m.stable && p.random.IntN(3) == 0
	if fsync {
		p.do(childCall{Op: opFsync, FD: fd})
	}
	return p.err == nil && (m.stable || fsync)
}

const appendedBy, rewroteBy, reopenedBy, racedFor = "work: append by ", "work: rewrite by ", "work: ", "work: race to "

func workGoals() []string {
	goals := []string{reopenedBy + string(opRead), reopenedBy + string(opMapRead)}
	for _, m := range appendMethods {
		goals = append(goals, appendedBy+m.name)
	}
	for _, m := range rewriteMethods {
		goals = append(goals, rewroteBy+m.name)
	}
	for _, op := range nameOps {
		goals = append(goals, racedFor+string(op))
	}
	return goals
}

// create makes a file at the server, behind the back of both mounts.
func (t *team) create(name string, data []byte) error {
	t.server.rebooting.RLock()
	defer t.server.rebooting.RUnlock()
	f, err := t.direct.OpenFile(t.t.Context(), name, unix.O_WRONLY|unix.O_CREAT, 0o666)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, t.offset)
	return cmp.Or(err, f.Close())
}

// readEverywhere has all programs open a file at once, and checks what each reads. It should be under size bytes.
func (t *team) readEverywhere(name string, size int, check func(data []byte) error) error {
	_, err := together(t.members, func(_ int, p *program) {
		op := pickOne(p.random, opRead, opMapRead)
		result := p.do(childCall{Op: op, Path: p.mount.Path(name), Offset: t.offset, Size: size})
		fd := result.N
		// An open must see the latest close even while others have the file open.
		if p.random.IntN(2) == 0 && p.err == nil {
			fd, p.kept = p.kept, fd
		}
		if fd != 0 {
			p.close(fd)
		}
		if p.err != nil {
			return
		}
		p.events.add(reopenedBy + string(op))
		if err := check(result.Data); err != nil {
			p.err = fmt.Errorf("invariant 11: %s: %s of %s: %w", p.name, op, name, err)
		}
	})
	return err
}

// checkStored checks what the server holds of a file.
func (t *team) checkStored(name string, check func(data []byte) error) error {
	f, err := t.direct.Open(t.t.Context(), name)
	if err != nil {
		return err
	}
	defer f.Close()
	var data bytes.Buffer
	if _, err = f.Seek(t.offset, io.SeekStart); err == nil {
		_, err = f.WriteTo(&data)
	}
	if err = cmp.Or(err, check(data.Bytes())); err != nil {
		return fmt.Errorf("invariant 8 or 10: %s at the server: %w", name, err)
	}
	return nil
}

// rewriteWork has one program at a time replace the data of a file, and then all programs read it.
type rewriteWork struct {
	*team
	maxSize int
	name    string // It is empty if the next round needs a new file.
	// want is the file's contents, and previous what they were before the last rewrite.
	want, previous []byte
	// due indexes the methods that have yet to have their turn. With turns even a short run uses them all.
	due []int
}

func (w *rewriteWork) round() error {
	if len(w.due) == 0 {
		w.due = w.random.Perm(len(rewriteMethods))
	}
	m, size := rewriteMethods[w.due[0]], len(w.want)
	if w.name == "" || m.openFlags&unix.O_TRUNC != 0 && w.random.IntN(2) == 0 {
		size = 16 + w.random.IntN(w.maxSize)
	}
	w.previous, w.want = w.want, fixture.Data(w.random.Int(), size)
	if w.name == "" {
		w.name = w.newName()
		return w.create(w.name, w.want)
	}
	reboot := w.random.IntN(50) == 0
	killed, err := together([]*program{pickOne(w.random, w.members...)}, func(_ int, p *program) {
		fd := p.open(w.name, m.openFlags, w.offset)
		acknowledged := p.write(fd, m, w.want)
		if !acknowledged {
			p.close(fd)
		}
		if p.err != nil {
			return
		}
		if reboot {
			w.server.reboot()
		}
		if p.err = w.audit(); acknowledged {
			p.close(fd)
		}
	})
	if killed {
		w.name = "" // The killed program's data may still arrive.
		return err
	}
	if err == nil {
		w.due = w.due[1:]
		w.events.add(rewroteBy + m.name)
		err = w.readEverywhere(w.name, 2*w.maxSize, w.check)
	}
	if err != nil {
		return fmt.Errorf("after a rewrite by %s: %w", m.name, err)
	}
	return nil
}

func (w *rewriteWork) check(data []byte) error {
	if bytes.Equal(data, w.want) {
		return nil
	}
	at := 0
	for at < min(len(data), len(w.want)) && data[at] == w.want[at] {
		at++
	}
	old := bytes.HasPrefix(w.previous[min(at, len(w.previous)):], data[at:min(at+8, len(data))])
	return fmt.Errorf("got %d bytes for %d, which differ at %d (old bytes: %t)", len(data), len(w.want), at, old)
}

func (w *rewriteWork) audit() error {
	if w.name == "" {
		return nil
	}
	return w.checkStored(w.name, w.check)
}

const (
	// recordSize divides a page, so that a write which SIGKILL cuts short leaves only whole records.
	recordSize = 512
	// A log is full at logRecords. No round adds as many.
	logRecords = 500
)

// appendWork has the programs of one mount at a time append to a log: NFSv3 cannot append from two clients at once.
type appendWork struct {
	*team
	logs []*appendLog
}

// An appendLog is the model of one file.
type appendLog struct {
	name string
	// abandoned means that a writer was killed, whose data may still arrive.
	abandoned bool

	mu sync.Mutex
	// acknowledged has every record that was written. Those that are true must be in the file.
	acknowledged map[string]bool
}

func (w *appendWork) round() error {
	if n := len(w.logs); n == 0 || w.logs[n-1].abandoned || len(w.logs[n-1].acknowledged) >= logRecords {
		log := &appendLog{name: w.newName(), acknowledged: map[string]bool{}}
		w.logs = append(w.logs, log)
		first, acknowledge := log.newRecords("the first record", 1)
		acknowledge()
		return w.create(log.name, first)
	}
	log, writers := w.logs[len(w.logs)-1], w.members[w.random.IntN(len(w.mounts))*programsPerMount:][:programsPerMount]
	killed, err := together(writers, func(_ int, p *program) { log.appendFrom(p) })
	if log.abandoned = killed; err != nil {
		return err
	}
	if err := w.checkStored(log.name, log.check); err != nil {
		return err
	}
	return w.readEverywhere(log.name, 2*logRecords*recordSize, log.check)
}

func (l *appendLog) appendFrom(p *program) {
	m := pickOne(p.random, appendMethods...)
	if m.opFlags&unix.RWF_APPEND == 0 {
		m.openFlags |= unix.O_APPEND
	}
	fd := p.open(l.name, m.openFlags, 0)
	var atClose []func()
	for range 1 + p.random.IntN(3) {
		data, acknowledge := l.newRecords(p.name+" by "+m.name, pickOne(p.random, 1, 1, 2, 9, 40))
		if atClose = append(atClose, acknowledge); p.write(fd, m, data) {
			acknowledge()
		}
	}
	if p.close(fd); p.err == nil {
		for _, acknowledge := range atClose {
			acknowledge()
		}
		p.events.add(appendedBy + m.name)
	}
}

// newRecords returns n records that no others equal, and how to note that they were acknowledged.
func (l *appendLog) newRecords(author string, n int) (data []byte, acknowledge func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range n {
		record := fmt.Sprintf("%-*s", recordSize, fmt.Sprint(len(l.acknowledged), " ", author))
		l.acknowledged[record], data = false, append(data, record...)
	}
	return data, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for record := range slices.Chunk(data, recordSize) {
			l.acknowledged[string(record)] = true
		}
	}
}

func (l *appendLog) check(data []byte) error {
	seen, hole := map[string]bool{}, string(make([]byte, recordSize))
	for i, chunk := range slices.Collect(slices.Chunk(data, recordSize)) {
		record := string(chunk)
		switch _, written := l.acknowledged[record]; {
		case record == hole && l.abandoned: // The WRITEs of a killed program arrive in any order.
		case !written:
			return fmt.Errorf("record %d was never written: %.60q", i, record)
		case seen[record]:
			return fmt.Errorf("record %d is there twice: %s", i, strings.TrimSpace(record))
		}
		seen[record] = true
	}
	for record, acknowledged := range l.acknowledged {
		if acknowledged && !seen[record] {
			return fmt.Errorf("an acknowledged record is not among the %d: %s", len(seen), strings.TrimSpace(record))
		}
	}
	return nil
}

func (w *appendWork) audit() (err error) {
	for _, log := range w.logs {
		err = cmp.Or(err, w.checkStored(log.name, log.check))
	}
	return err
}

// nameOps are the changes that only one of several programs can make to a name. The open is an exclusive create.
var nameOps = []childOp{opMkdir, opOpen, opRename, opUnlink}

// nameWork has programs on both mounts race to make the same change. One must succeed, and the rest change nothing.
type nameWork struct {
	*team
	// exists says of each name whose fate is known whether it should be there.
	exists map[string]bool
}

func (w *nameWork) round() error {
	op, name, loss := pickOne(w.random, nameOps...), w.newName(), syscall.EEXIST
	if op == opRename || op == opUnlink {
		loss = syscall.ENOENT
		if err := w.create(name, nil); err != nil {
			return err
		}
	}
	// The fewer programs race, the more often a fault strikes the one that succeeds.
	w.random.Shuffle(len(w.members), func(i, j int) { w.members[i], w.members[j] = w.members[j], w.members[i] })
	racers := w.members[:pickOne(w.random, 1, 2, len(w.members))]
	won, target := make([]bool, len(racers)), func(i int) string { return fmt.Sprint(name, "-", i) }
	w.server.rebooting.RLock()
	killed, err := together(racers, func(i int, p *program) {
		call := childCall{Op: op, Path: p.mount.Path(name), To: p.mount.Path(target(i))}
		call.Flags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
		result := p.try(call)
		switch won[i] = p.err == nil && result.Errno == 0; {
		case won[i] && op == opOpen:
			p.close(result.N)
		case p.err == nil && !won[i] && result.Errno != loss:
			p.err = fmt.Errorf("%s: %s %s: %w", p.name, op, name, result.Errno)
		}
	})
	w.server.rebooting.RUnlock()
	if err != nil {
		return err
	}

	exists := map[string]bool{}
	switch winner := slices.Index(won, true); {
	case winner < 0 && killed:
	case winner < 0 || slices.Contains(won[winner+1:], true):
		return fmt.Errorf("invariant 10: %s %s must succeed once, and the successes are %v", op, name, won)
	default:
		exists[name] = loss == syscall.EEXIST
		w.events.add(racedFor + string(op))
	}
	for i, p := range racers {
		if op == opRename && p.err == nil {
			exists[target(i)] = won[i]
		}
	}
	maps.Copy(w.exists, exists)
	return w.checkNames(exists)
}

func (w *nameWork) checkNames(exists map[string]bool) error {
	for name, want := range exists {
		switch _, err := w.direct.Lstat(w.t.Context(), name); {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		case want != (err == nil):
			return fmt.Errorf("invariant 10: that %s exists at the server should be %t", name, want)
		}
	}
	return nil
}

func (w *nameWork) audit() error { return w.checkNames(w.exists) }

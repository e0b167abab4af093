package fusefs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// statsAttribute is an xattr of the root. Reading one takes no lock and needs no open, so nothing waits for the
	// server. In the system namespace the kernel leaves the permission to us, which lets root into a user's mount.
	//
	// Alone, the name gives the whole report, if the kernel's limit allows. With "/READER/OFFSET" after it, it gives a
	// page of the report that was made when that reader asked for offset 0. With probeSuffix it runs a probe.
	statsAttribute = "system.nfsrdma.stats"
	probeSuffix    = ".probe"
	maxAttribute   = 64 << 10
	// maxReaders bounds the reports that are kept for readers who have not come back for the rest.
	maxReaders = 64
	// probeWait is a little more than the second after which a client calls its server not answering.
	probeWait = 1200 * time.Millisecond
)

// ReadStats returns what Config.Stats gives for the mount on dir. Only its owner and root may ask.
func ReadStats(dir string) (report []byte, err error) {
	page, reader := make([]byte, maxAttribute), rand.Text()
	for n := len(page); n == len(page); report = append(report, page[:n]...) {
		n, err = unix.Getxattr(dir, fmt.Sprintf("%s/%s/%d", statsAttribute, reader, len(report)), page)
		if errors.Is(err, syscall.ENOTSUP) && report == nil { // The mount may be older than this program.
			n, err = unix.Getxattr(dir, statsAttribute, page)
		}
		if err != nil {
			return nil, statsError(dir, err)
		}
	}
	return report, nil
}

// Probe has the mount on dir send NULL to its server, unless an earlier one is still unanswered. It returns after the
// reply, or once the mount's statistics show the lack of one. Any failure is left for ReadStats to report.
func Probe(dir string) { _, _ = unix.Getxattr(dir, statsAttribute+probeSuffix, nil) }

// ErrNotMountPoint is what ReadStats says of any other directory, after its name.
var ErrNotMountPoint = errors.New("is not the mount point of an nfsrdma file system")

func statsError(dir string, err error) error {
	switch {
	case errors.Is(err, syscall.ENOTSUP), errors.Is(err, syscall.Errno(fuse.ENOATTR)):
		return fmt.Errorf("%s %w", dir, ErrNotMountPoint)
	case errors.Is(err, syscall.EPERM):
		return fmt.Errorf("%s: only the mount's owner and root may read its statistics: %w", dir, err)
	case errors.Is(err, syscall.ENOTCONN):
		return fmt.Errorf("%s: the mount's process has died: %w", dir, err)
	}
	return fmt.Errorf("%s: %w", dir, err)
}

func (fs *fileSystem) serveStats(in *fuse.InHeader, suffix string) ([]byte, fuse.Status) {
	switch {
	case in.Uid != 0 && in.Uid != fs.owner:
		return nil, fuse.EPERM
	case suffix == probeSuffix:
		fs.probe.run(func() { _ = fs.client.Ping(fs.ctx) }) // The client's statistics have the outcome.
		return nil, fuse.OK
	case fs.config.Stats == nil:
		return nil, fuse.OK
	case suffix == "":
		return fs.config.Stats(), fuse.OK
	}
	reader, digits, _ := strings.Cut(suffix[1:], "/")
	offset, err := strconv.ParseUint(digits, 10, 31)
	if suffix[0] != '/' || err != nil {
		return nil, fuse.ENOTSUP
	}
	return fs.reports.page(reader, int(offset), fs.config.Stats)
}

// A reportPager keeps each report that is longer than an xattr until its reader has all of it. The zero value is ready.
type reportPager struct {
	mu      sync.Mutex
	reports map[string][]byte
}

// page returns a part of a report. Only the last is shorter than maxAttribute.
func (p *reportPager) page(reader string, offset int, makeReport func() []byte) ([]byte, fuse.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	report := p.reports[reader]
	if offset == 0 {
		report = makeReport()
	}
	switch rest := len(report) - offset; {
	case rest < 0:
		return nil, fuse.EAGAIN
	case rest < maxAttribute:
		delete(p.reports, reader)
		return report[offset:], fuse.OK
	case p.reports == nil, offset == 0 && len(p.reports) == maxReaders:
		p.reports = map[string][]byte{}
	}
	p.reports[reader] = report
	return report[offset:][:maxAttribute], fuse.OK
}

// A serverProbe has at most one call in flight, however often it is run. The zero value is ready.
type serverProbe struct {
	mu       sync.Mutex
	done     chan struct{} // nil unless the call is in flight
	deadline time.Time
}

// run waits for the call until that is probeWait old. The call goes on, and so shows for how long the server has been silent.
func (p *serverProbe) run(call func()) {
	p.mu.Lock()
	if p.done == nil {
		began := make(chan time.Time, 1) // On a busy machine the goroutine may start late.
		go func() {
			began <- time.Now()
			call()
			p.mu.Lock()
			defer p.mu.Unlock()
			close(p.done)
			p.done = nil
		}()
		p.done, p.deadline = make(chan struct{}), (<-began).Add(probeWait)
	}
	done, deadline := p.done, p.deadline
	p.mu.Unlock()
	select {
	case <-done:
	case <-time.After(time.Until(deadline)):
	}
}

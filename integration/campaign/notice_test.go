package campaign

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// A notice is a file that one sharer changes and all read, mostly under delegations. Edition n is n bytes of the value n,
// so that both an old size and old data show.
type notice struct {
	path string
	// edition is the last whose close has returned, and replaced says that one has come or is coming by a rename.
	edition  atomic.Int32
	replaced atomic.Bool
}

// publish writes the next edition, in place or under another name.
func (s *sharer) publish() error {
	n, path := s.own, s.own.path
	edition := n.edition.Load() + 1
	if edition > 1 && s.random.IntN(4) == 0 {
		path += fmt.Sprint(".", edition)
		n.replaced.Store(true)
	}
	s.notef("publish %d as %s", edition, path)
	start := time.Now()
	f, err := s.client.OpenFile(s.ctx, path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = f.Write(bytes.Repeat([]byte{byte(edition)}, int(edition)))
	if err = errors.Join(err, f.Close()); err == nil && path != n.path {
		reruns := len(s.harness.Load().Reruns())
		err = s.client.Rename(s.ctx, path, n.path)
		if errors.Is(err, fs.ErrNotExist) && s.claimRerun(reruns, []string{"RENAME"}) {
			err = nil
		}
	}
	n.edition.Store(edition)
	if took := time.Since(start); err == nil && s.prompt && took > defaultLease/2 {
		return fmt.Errorf("a delegation held the change up for %v", took)
	}
	return err
}

// readNotice checks that an open sees the last close. It may keep the file open, for a recall to find, and lock it.
func (s *sharer) readNotice() (err error) {
	n := pick(s.random, s.notices...)
	edition := int(n.edition.Load())
	s.notef("read %s after edition %d", n.path, edition)
	f, err := s.client.Open(s.ctx, n.path)
	if errors.Is(err, syscall.ESTALE) && n.replaced.Load() { // A rename can come between the LOOKUP and the OPEN.
		return nil
	} else if err != nil {
		return err
	}
	got, err := io.ReadAll(f)
	if err == nil && (len(got) < edition || int(slices.Min(got[:edition])) < edition) && !s.mayBeUnwarned() {
		err = fmt.Errorf("%s holds %v after edition %d was closed", n.path, got, edition)
	}
	if err == nil && !n.replaced.Load() && s.random.IntN(4) == 0 {
		_, err = s.underLock(f, s.drawLock(false), func() error { return nil }, unlocker(f))
	}
	if s.mayBeGone(err) {
		err = nil
	}
	if s.random.IntN(2) == 0 {
		f, s.reading = s.reading, f
	}
	if f == nil {
		return err
	}
	if _, again := f.ReadAt(make([]byte, 1), 0); !s.mayBeGone(again) {
		err = errors.Join(err, again)
	}
	return errors.Join(err, f.Close())
}

// mayBeUnwarned reports whether the server has taken a delegation in a way that its client could not foresee.
func (s *sharer) mayBeUnwarned() bool {
	return s.fired(harness.RevokeDelegations(), harness.ExpireLease()) > 0
}

// mayBeGone reports whether err can come of a notice that was replaced while the server had lost its opens.
func (s *sharer) mayBeGone(err error) bool {
	return errors.Is(err, syscall.ESTALE) && slices.ContainsFunc(s.notices, func(n *notice) bool { return n.replaced.Load() }) &&
		(!s.prompt || s.harness.Load().Server.Reboots() > 0)
}

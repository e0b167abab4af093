package check

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/statusname"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
)

// An outcome ends a check early. It travels by panic, as far as attempt, so that a check reads as a list of steps.
type outcome struct {
	verdict Verdict
	detail  string
}

func stop(verdict Verdict, format string, args ...any) {
	panic(outcome{verdict, fmt.Sprintf(format, args...)})
}

// expect ends the check as wrong unless ok.
func expect(ok bool, format string, args ...any) {
	if !ok {
		stop(Wrong, format, args...)
	}
}

func expectBytes(what string, got, want []byte) {
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	expect(len(got) == len(want), "%s: %d bytes came back in place of %d", what, len(got), len(want))
	expect(bytes.Equal(got, want), "%s: byte %d of %d differs", what, at, len(want))
}

func attempt(steps func()) (o outcome) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case outcome:
			o = r
		default:
			panic(r)
		}
	}()
	steps()
	return outcome{verdict: OK}
}

// A trial runs the checks of one version in one mode, one at a time.
type trial struct {
	*site
	protocol
	mode reg.Mode
	// main serves one check after another, until one fails.
	main *client
	// obstacle, once it is set, is why no check can be tried.
	obstacle error

	// The rest belongs to the check that is running.
	ctx      context.Context
	subjects []string
	others   []*client
	made     []string
	undo     []func()
	// finishing turns off use, since cleaning up must be tried whatever is wrong.
	finishing bool
}

func newTrial(s *site, mode reg.Mode) *trial {
	t := &trial{site: s, mode: mode}
	t.main = &client{t: t, offer: t.usualOffer()}
	if t.protocol = (version4{t.main}); s.options.Version == nfs.Version3 {
		t.protocol = version3{t.main}
	}
	if mode != reg.Auto {
		_, t.obstacle = reg.Choose(mode, s.device.Attributes())
	}
	return t
}

func (t *trial) run(ctx context.Context, c check) outcome {
	if t.obstacle != nil {
		return outcome{NotTried, t.obstacle.Error()}
	}
	var cancel context.CancelFunc
	t.ctx, cancel = context.WithTimeout(ctx, t.options.Timeout)
	defer cancel()
	t.subjects, t.finishing = strings.Split(c.name, ", "), false
	o := attempt(func() { c.run(t) })
	if o.verdict == Wrong {
		for _, subject := range t.subjects {
			t.wrong[subject] = true
		}
	}
	t.finish(ctx, o.verdict == Wrong || o.verdict == NotTried || t.main.offer != t.usualOffer())
	return o
}

// finish removes what a check has made. With reset, the next check gets a new connection and session.
func (t *trial) finish(ctx context.Context, reset bool) {
	var cancel context.CancelFunc
	t.ctx, cancel = t.uninterrupted(ctx)
	defer cancel()
	t.finishing = true
	for _, c := range t.others {
		c.end()
	}
	for _, undo := range t.undo {
		reset = reset || attempt(undo).verdict != OK
	}
	if reset {
		t.main.end()
	}
	handles := t.mount.Handles()
	for _, made := range t.made {
		if name := (nfs.Name{Dir: t.dir, Base: made}); t.obstacle == nil && handles.Remove(t.ctx, name) != nil {
			_ = handles.Rmdir(t.ctx, name) // What stays is found when the directory is removed.
		}
	}
	t.others, t.undo, t.made = nil, nil, nil
}

// use ends the check if it relies on the subject of another that has failed, so that one fault gets one verdict.
func (t *trial) use(subject string) {
	if t.wrong[subject] && !t.finishing && !slices.Contains(t.subjects, subject) {
		stop(NotTried, "it relies on %s, which is wrong", subject)
	}
}

// newName returns a name for a file that lasts as long as the check.
func (t *trial) newName() string {
	t.names++
	t.made = append(t.made, fmt.Sprintf("a-name-long-enough-to-fill-a-listing-%05d", t.names))
	return t.made[len(t.made)-1]
}

// optional lists the procedures and operations that a server may lack.
var optional = strings.Fields("LINK SYMLINK READLINK MKNOD CREATE ALLOCATE DEALLOCATE SEEK COPY " +
	"SETXATTR GETXATTR LISTXATTRS REMOVEXATTR")

// expectStatus ends the check unless got is want. Version 3 has the same numbers for the statuses that are named here.
func expectStatus(what string, got, want nfs4.Status) {
	verdict := Wrong
	switch got {
	case want:
		return
	case nfs4.ErrNotSupp, nfs4.ErrOpIllegal, nfs4.ErrBadType:
		if slices.Contains(optional, what) {
			verdict = NotOffered
		}
	case nfs4.ErrLockNotSupp:
		verdict = NotOffered
	case nfs4.ErrPerm, nfs4.ErrAccess, nfs4.ErrWrongSec, nfs4.ErrROFS, nfs4.ErrNoSpc, errQuota, nfs4.ErrDelay, nfs4.ErrGrace:
		verdict = NotTried
	default:
	}
	if want == nfs4.OK {
		stop(verdict, "%s: the status is %s", what, nameOf(got))
	}
	stop(verdict, "%s: the status is %s in place of %s", what, nameOf(got), nameOf(want))
}

// nameOf returns the RFC's name of a status in either version, or else its number.
func nameOf(status nfs4.Status) string {
	if status == nfs4.OK {
		return "OK"
	}
	return cmp.Or(statusname.Version4[uint32(status)], statusname.Version3[uint32(status)], fmt.Sprint(uint32(status)))
}

const errQuota nfs4.Status = 69

// again waits and reports true if the status asks for a later try, and there is time for one.
func (t *trial) again(status nfs4.Status) bool {
	deadline, _ := t.ctx.Deadline()
	if status != nfs4.ErrDelay || time.Until(deadline) < t.options.Timeout/2 {
		return false
	}
	time.Sleep(50 * time.Millisecond)
	return true
}

// noise returns random letters, which suit a file and a link alike.
func noise(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = 'a' + byte(rand.Uint32()%26)
	}
	return b
}

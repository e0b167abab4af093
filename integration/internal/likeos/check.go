//go:build linux

package likeos

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// transferSize is small, so that little data takes several calls.
const transferSize = 4096

// Check compares a number of histories, which are random sequences of operations, as root and as another user. Each
// runs in a new directory below the root of client, whose server must not squash root. Check changes the process's
// directory and umask meanwhile.
func Check(t *testing.T, client *nfs.Client, histories int) { CheckCached(t, client, nil, histories) }

// CheckCached is like Check, but gives the client of each history the cache, unless that is nil.
func CheckCached(t *testing.T, client *nfs.Client, cache *nfs.CacheConfig, histories int) {
	setDefault(t, "rapid.seed", "1")
	setDefault(t, "rapid.checks", strconv.Itoa(histories))
	setDefault(t, "rapid.nofailfile", "true")
	defer syscall.Umask(syscall.Umask(0))

	users := []user{{os.Getuid(), os.Getgid()}}
	if os.Getuid() == 0 {
		users = append(users, user{1000, 1001})
	}
	for _, u := range users {
		t.Run(fmt.Sprint("uid ", u.uid), func(t *testing.T) {
			ctx, top, n := fixture.Context(t), t.TempDir(), 0
			t.Chdir(top)
			rapid.Check(t, func(t *rapid.T) {
				n++
				dir := fmt.Sprint(u.uid, "-", n)
				p := pair{remote: side{tree: newRemote(t, ctx, client, cache, dir, u)}, jail: newJail(t, top+"/"+dir, u)}
				p.local.tree = localTree{}
				p.play(t, u)
			})
		})
	}
}

// setDefault sets a flag until the test ends, unless the command line has.
func setDefault(t *testing.T, name, value string) {
	given := false
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	if f := flag.Lookup(name); !given {
		require.NoError(t, f.Value.Set(value))
		t.Cleanup(func() { require.NoError(t, f.Value.Set(f.DefValue)) })
	}
}

type user struct{ uid, gid int }

// A sharedTransport ignores Close, so that the transport outlives each history's client.
type sharedTransport struct{ rpc.Transport }

func (sharedTransport) Close() error { return nil }

// newRemote makes a directory for u, and a client whose root it is.
func newRemote(
	t *rapid.T, ctx context.Context, parent *nfs.Client, cache *nfs.CacheConfig, dir string, u user,
) remoteTree {
	require.NoError(t, parent.Mkdir(ctx, dir, 0o755))
	require.NoError(t, parent.Chown(ctx, dir, u.uid, u.gid))
	client, err := nfs.NewClient(ctx, sharedTransport{parent.Transport()}, parent.Handles().Root(), nfs.Config{
		Version: parent.Version(), Dir: dir, Credential: rpc.AuthSys{UID: uint32(u.uid), GID: uint32(u.gid)}.Credential(),
		ReadSize: transferSize, WriteSize: transferSize, Cache: cache,
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return remoteTree{client}
}

// A pair is the two sides of one history.
type pair struct {
	local, remote side
	jail          *jail
}

func (p *pair) play(t *rapid.T, u user) {
	g := &generator{t: t, user: u, chrooted: p.jail.chrooted}
	defer p.jail.do(p.local.closeAll)
	for _, s := range initialSteps() {
		p.compare(t, s)
	}
	for range rapid.IntRange(20, 60).Draw(t, "steps") {
		p.compare(t, g.step())
	}
	for slot := range slots {
		p.compare(t, closeFile(slot))
	}
	p.compare(t, step{name: "the whole tree", run: func(s *side) outcome { return s.describe(".") }})
}

// compare runs a step on both sides.
func (p *pair) compare(t *rapid.T, s step) {
	var want outcome
	var leftOut, ambiguous bool
	p.jail.do(func() {
		if leftOut = s.leftOut != nil && s.leftOut(); !leftOut {
			ambiguous = s.ambiguous != nil && s.ambiguous()
			p.local.ctx = t.Context()
			want = s.run(&p.local)
		}
	})
	if leftOut {
		return
	}
	t.Logf("%s: %.200s", s.name, want)
	if s.unlinks {
		require.NoError(t, p.remote.syncAll())
	}
	p.remote.ctx = t.Context()
	got := s.run(&p.remote)
	if ambiguous && want != succeeded && got != succeeded {
		return
	}
	require.Equal(t, want, got, s.name)
	if s.unlinks {
		p.closeUnlinked(t)
	}
}

// closeUnlinked closes the files that have lost their last name. NFSv3 has no OPEN, so the server frees them at once.
func (p *pair) closeUnlinked(t *rapid.T) {
	for slot, f := range p.local.files {
		if f == nil {
			continue
		}
		if info, err := f.Stat(); err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0 {
			p.compare(t, closeFile(slot))
		}
	}
}

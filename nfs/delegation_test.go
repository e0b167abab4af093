package nfs_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// delegated returns "f", which the first client has open under a delegation.
func (p *pair) delegated() *nfs.File {
	p.t.Helper()
	require.NoError(p.t, p.open(p.ours, os.O_RDONLY).Close())
	f := p.open(p.ours, os.O_RDONLY)
	synctest.Wait()
	stats := p.Server.Stats()
	require.Equal(p.t, [2]int{1, 0}, [2]int{stats.Delegations, stats.Opens})
	require.Equal(p.t, 1, p.ours.Stats().Delegations)
	return f
}

func (p *pair) delegations() int {
	synctest.Wait()
	return p.Server.Stats().Delegations
}

func (p *pair) attr(f *nfs.File) nfs.Attr {
	p.t.Helper()
	attr, err := p.ours.Handles().Getattr(p.t.Context(), f.Handle())
	require.NoError(p.t, err)
	return attr
}

func TestDelegatedFileIsOpenedCheckedAndClosedWithoutACall(t *testing.T) {
	withPair(t, harness.Config{Options: nfsrdma.Options{Cache: true}}, func(t *testing.T, p *pair) {
		require.NoError(t, p.delegated().Close())
		time.Sleep(time.Second) // The cache tells what came first by the clock.
		require.NoError(t, p.open(p.ours, os.O_RDONLY).Close())
		time.Sleep(10 * time.Second)
		before := p.Server.Stats().Compounds
		f := p.open(p.ours, os.O_RDONLY)
		info, err := f.Stat()
		require.NoError(t, err)
		assert.EqualValues(t, 5, info.Size())
		rights, err := p.ours.Handles().Access(t.Context(), f.Handle(), nfs.MayRead|nfs.MayExecute)
		require.NoError(t, err)
		assert.Equal(t, nfs.MayRead, rights)
		require.NoError(t, f.Close())
		synctest.Wait()
		assert.Equal(t, before, p.Server.Stats().Compounds)
	})
}

func TestDelegationGivesNoUserTheRightsOfAnother(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		require.NoError(t, p.other.Chmod(t.Context(), "f", 0o600))
		p.delegated()
		_, err := p.ours.Open(nfs.WithCredential(t.Context(), rpc.AuthSys{UID: 7, GID: 7}.Credential()), "f")
		assert.ErrorIs(t, err, syscall.EACCES)
	})
}

func TestRecallIsAnsweredAndOpenFilesStayOpen(t *testing.T) {
	withPair(t, harness.Config{Options: nfsrdma.Options{Cache: true}}, func(t *testing.T, p *pair) {
		f := p.delegated()
		began := time.Now()
		require.NoError(t, p.other.WriteFile(t.Context(), "f", []byte("second"), 0o644))
		assert.Less(t, time.Since(began), 100*time.Millisecond)
		assert.EqualValues(t, 1, p.Server.Stats().Callbacks["CB_RECALL"])
		assert.EqualValues(t, 6, p.attr(f).Size)
		require.NoError(t, p.other.Remove(t.Context(), "f"))
		assert.Equal(t, "secon", p.get(f))
		_, err := p.ours.Open(t.Context(), "f")
		assert.ErrorIs(t, err, syscall.ENOENT)
	})
}

func TestOwnChangeEndsADelegation(t *testing.T) {
	for name, change := range map[string]func(*pair) error{
		"WriteFile": func(p *pair) error { return p.ours.WriteFile(p.t.Context(), "f", []byte("second"), 0) },
		"one call":  func(p *pair) error { return p.ours.WriteFile(p.t.Context(), "f", []byte("second"), 0o644) },
		"Chmod":     func(p *pair) error { return p.ours.Chmod(p.t.Context(), "f", 0o600) },
		"Link":      func(p *pair) error { return p.ours.Link(p.t.Context(), "f", "link") },
		"Remove":    func(p *pair) error { return p.ours.Remove(p.t.Context(), "f") },
		"Rename":    func(p *pair) error { return p.ours.Rename(p.t.Context(), "f", "moved") },
		"replace":   func(p *pair) error { return p.ours.Rename(p.t.Context(), "g", "f") },
	} {
		t.Run(name, func(t *testing.T) {
			withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
				require.NoError(t, p.other.WriteFile(t.Context(), "g", nil, 0o644))
				f := p.delegated()
				before := p.attr(f)
				time.Sleep(time.Second)
				require.NoError(t, change(p))
				assert.NotEqual(t, before.Ctime, p.attr(f).Ctime)
				assert.Zero(t, p.delegations())
				assert.Len(t, p.get(f), 5, "the file is still open")
			})
		})
	}
}

func TestDelegationThatIsVoidedBeforeItArrivesIsNotTrusted(t *testing.T) {
	for name, void := range map[string]func(*pair){
		"recall":     func(p *pair) { require.NoError(p.t, p.other.Chmod(p.t.Context(), "f", 0o600)) },
		"own change": func(p *pair) { require.NoError(p.t, p.ours.Chmod(p.t.Context(), "f", 0o600)) },
	} {
		t.Run(name, func(t *testing.T) {
			withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
				release, opened := make(chan struct{}), make(chan *nfs.File)
				p.Inject(harness.HoldReply(release), harness.Trigger{Procedure: "OPEN"})
				go func() { opened <- p.open(p.ours, os.O_RDONLY) }()
				require.Equal(t, 1, p.delegations())
				began := time.Now()
				void(p)
				assert.Less(t, time.Since(began), 100*time.Millisecond)
				close(release)
				assert.EqualValues(t, 0o600, p.attr(<-opened).Mode)
				assert.Zero(t, p.delegations())
			})
		})
	}
}

func TestDelegationsEndWithAConnectionAndAreGivenAgain(t *testing.T) {
	for name, lose := range map[string]func(*pair){
		"disconnect": func(p *pair) { p.Server.Disconnect() },
		"restart":    func(p *pair) { p.Server.Reboot() },
		"revocation": func(p *pair) { p.Server.RevokeDelegations() },
		"recall any": func(p *pair) { p.Server.RecallAny() },
	} {
		t.Run(name, func(t *testing.T) {
			withPair(t, harness.Config{Options: nfsrdma.Options{Connections: 2}}, func(t *testing.T, p *pair) {
				f := p.delegated()
				lose(p)
				time.Sleep(lease + lease/4)
				assert.Zero(t, p.delegations()+p.Server.Stats().Revoked)
				assert.Equal(t, "first", p.get(f))
				require.NoError(t, f.Close())
				p.delegated()
				began := time.Now()
				require.NoError(t, p.other.Chmod(t.Context(), "f", 0o600))
				assert.Less(t, time.Since(began), 100*time.Millisecond)
			})
		})
	}
}

func TestDelegationIsNotTrustedBeyondTheLease(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		f := p.delegated()
		restore := p.link.cut()
		time.Sleep(lease)
		p.Server.RevokeDelegations()
		require.NoError(t, p.other.Chmod(t.Context(), "f", 0o600))
		time.AfterFunc(time.Second, restore)
		assert.EqualValues(t, 0o600, p.attr(f).Mode)
	})
}

func TestDelegationsAreBoundedInNumberAndIdleTime(t *testing.T) {
	withPair(t, harness.Config{NoIntercept: true}, func(t *testing.T, p *pair) {
		const bound = 8192
		for i := range bound + 10 {
			name := fmt.Sprint(i)
			require.NoError(t, p.ours.WriteFile(t.Context(), name, nil, 0o644))
			f, err := p.ours.Open(t.Context(), name)
			require.NoError(t, err)
			require.NoError(t, f.Close())
		}
		assert.Equal(t, bound, p.delegations())
		time.Sleep(3 * time.Minute)
		assert.Zero(t, p.delegations())
	})
}

// A bind has a time limit, and to cancel a call that has a chunk can cost its connection.
func TestNewConnectionIsBoundWithoutAChunk(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		before := p.Stats().ReplyChunks
		p.Server.Disconnect()
		time.Sleep(10 * time.Second)
		assert.EqualValues(t, 2, p.Server.Stats().Operations["BIND_CONN_TO_SESSION"])
		assert.Equal(t, before, p.Stats().ReplyChunks)
	})
}

func TestOpenFollowsANameThatIsGivenToAnotherFileMeanwhile(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		require.NoError(t, p.other.WriteFile(t.Context(), "g", []byte("other"), 0o644))
		rule := p.Inject(harness.AtServer("rename", func(x *harness.Exchange) {
			assert.NoError(t, p.other.Rename(t.Context(), "g", "f"))
			x.Serve()
		}), harness.Trigger{Procedure: "OPEN"})
		assert.Equal(t, "other", p.get(p.open(p.ours, os.O_RDONLY)))
		assert.Equal(t, 1, rule.Fired())
	})
}

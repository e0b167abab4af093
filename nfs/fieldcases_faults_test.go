package nfs_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func TestCallWhoseReplyIsLostRunsOnceAndSucceeds(t *testing.T) {
	for _, victim := range []nfs3.Proc{nfs3.ProcCreate, nfs3.ProcRemove} {
		t.Run(victim.String(), func(t *testing.T) {
			onEveryTransport(t, func(t *testing.T, dial dialer) {
				xids := make(chan uint32, 16)
				client, s := dial(func(proc nfs3.Proc, xid uint32) fate {
					if proc != victim {
						return delivered
					}
					if xids <- xid; len(xids) == 1 {
						return lost
					}
					return delivered
				})
				f, err := client.OpenFile(t.Context(), "lock", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
				require.NoError(t, err)
				require.NoError(t, f.Close())
				require.NoError(t, client.Remove(t.Context(), "lock"))
				_, err = client.Stat(t.Context(), "lock")
				require.ErrorIs(t, err, fs.ErrNotExist)

				require.Len(t, xids, 2)
				first, resent := <-xids, <-xids
				assert.Equal(t, first, resent)
				assert.EqualValues(t, 1, s.Stats().NFS[victim.String()])
			})
		})
	}
}

func TestCloseFails32CallsInFlight(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, dial dialer) {
		var silent atomic.Bool
		inFlight := make(chan struct{}, 32)
		client, _ := dial(func(nfs3.Proc, uint32) fate {
			if !silent.Load() {
				return delivered
			}
			inFlight <- struct{}{}
			return withheld
		})
		ctx, h := t.Context(), client.Handles()
		f, err := client.Create(ctx, "read")
		require.NoError(t, err)
		written, err := h.Create(ctx, nfs.Name{Dir: h.Root(), Base: "written"}, 0o644)
		require.NoError(t, err)

		silent.Store(true)
		var calls sync.WaitGroup
		for i := range 8 {
			for _, call := range []func(p []byte) error{
				func(p []byte) error { _, err := f.ReadAt(p, 0); return err },
				func(p []byte) error { _, err := h.Write(ctx, written.Handle, p, int64(i*len(p)), false); return err },
				func([]byte) error { _, err := client.Stat(ctx, "read"); return err },
				func([]byte) error { return client.Mkdir(ctx, fmt.Sprint(i), 0o755) },
			} {
				calls.Go(func() { assert.ErrorIs(t, call(make([]byte, 32<<10)), net.ErrClosed) })
			}
		}
		for range 32 {
			<-inFlight
		}
		assert.NoError(t, client.Close())
		calls.Wait()
		assert.NoError(t, f.Close())
	})
}

func TestRestartUnder32WritersLosesNothingOnAnyTransport(t *testing.T) {
	content := func(i int) []byte { return bytes.Repeat(fmt.Appendf(nil, "writer %d\n", i), 4000) }
	onEveryTransport(t, func(t *testing.T, dial dialer) {
		midway := make(chan struct{})
		client, s := dial(withholdNth(40, nfs3.ProcWrite, midway))
		var files [32]*nfs.File
		for i := range files {
			var err error
			files[i], err = client.Create(t.Context(), fmt.Sprint(i))
			require.NoError(t, err)
		}
		var writers sync.WaitGroup
		for i, f := range files {
			writers.Go(func() {
				// Written backwards, a small file takes several WRITEs, which are UNSTABLE.
				data := content(i)
				for end := len(data); end > 0; end -= 10_000 {
					start := max(end-10_000, 0)
					_, err := f.WriteAt(data[start:end], int64(start))
					assert.NoError(t, err)
				}
				assert.NoError(t, f.Close())
			})
		}
		<-midway
		s.Reboot()
		writers.Wait()
		s.Reboot()
		for i := range 32 {
			got, err := fs.ReadFile(client.FS(), fmt.Sprint(i))
			require.NoError(t, err)
			require.True(t, bytes.Equal(content(i), got), "file %d", i)
		}
	})
}

// seenByServer replaces the server's NFS program, and returns the identity that a call of client arrives with.
func seenByServer(ctx context.Context, t *testing.T, s *server.Server, client *nfs.Client) rpc.AuthSys {
	seen := make(chan rpc.AuthSys, 1)
	s.Handle(nfs3.Program, nfs3.Version, func(_ context.Context, r server.Request) (server.Response, error) {
		id := r.Credential
		seen <- rpc.AuthSys{UID: id.UID, GID: id.GID, Groups: append([]uint32(nil), id.Groups...)}
		return server.Response{Head: nfs3.GetattrRes{}.Append(nil)}, nil
	})
	_, err := client.Stat(ctx, ".")
	require.NoError(t, err)
	return <-seen
}

func TestUserWith20GroupsArrivesWithTheFirst16(t *testing.T) {
	user, groups := rpc.AuthSys{UID: 1000, GID: 1001}, make([]int, 20)
	for i := range groups {
		groups[i] = 500 + i
		user.Groups = append(user.Groups, uint32(groups[i]))
	}
	// Only root can become that user, and so show that the groups of the process are the default.
	ctx := t.Context()
	if os.Getuid() == 0 {
		ownGID := os.Getgid()
		ownGroups, err := os.Getgroups()
		require.NoError(t, err)
		defer become(t, 0, ownGID, ownGroups)
		become(t, 1000, 1001, groups)
	} else {
		ctx = nfs.WithCredential(ctx, user.Credential())
	}
	s, address := serveTCP(t)
	user.Groups = user.Groups[:16]
	assert.Equal(t, user, seenByServer(ctx, t, s, mountTCP(t, address, address)))
}

// become changes only the real IDs, so the effective ones can change them back.
func become(t *testing.T, uid, gid int, groups []int) {
	require.NoError(t, syscall.Setgroups(groups))
	require.NoError(t, syscall.Setregid(gid, -1))
	require.NoError(t, syscall.Setreuid(uid, -1))
}

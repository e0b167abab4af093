package nfs

import (
	"bytes"
	"context"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestAppendThatRacesATruncationLeavesNoHole(t *testing.T) {
	r := smallRig(t)
	log := r.open("log", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	write(t, log, []byte("old"))
	truncations, release := r.hold(nfs3.ProcSetattr)
	var g errgroup.Group
	g.Go(func() error { return r.client.Truncate(t.Context(), "log", 0) })
	<-truncations

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := log.WithContext(ctx).WriteString("early")
	assert.ErrorIs(t, err, context.DeadlineExceeded, "the end of the file is not known yet")
	release()
	require.NoError(t, g.Wait())
	write(t, log, []byte("new"))
	require.NoError(t, log.Close())
	r.survives("log", []byte("new"))
}

func TestFileOpenedDuringATruncationDropsItsReadAhead(t *testing.T) {
	r := smallRig(t)
	r.put("f", []byte("stale"))
	truncations, release := r.hold(nfs3.ProcSetattr)
	var g errgroup.Group
	g.Go(func() error { return r.client.Truncate(t.Context(), "f", 0) })
	<-truncations
	f := r.open("f", os.O_RDONLY)
	defer f.Close()
	_, err := f.Read(make([]byte, 1))
	require.NoError(t, err)
	release()
	require.NoError(t, g.Wait())
	rest, err := io.ReadAll(f)
	require.NoError(t, err)
	assert.Empty(t, rest)
}

func TestRefusalOfOneUserCostsAnotherNothing(t *testing.T) {
	for _, proc := range []nfs3.Proc{nfs3.ProcWrite, nfs3.ProcCommit} {
		r := smallRig(t)
		owner := r.create("f")
		require.NoError(t, owner.Chmod(0o666))
		ctx := WithCredential(t.Context(), rpc.AuthSys{Machine: "guest", UID: 7, GID: 7}.Credential())
		guest, err := r.client.OpenFile(ctx, "f", os.O_WRONLY, 0)
		require.NoError(t, err)
		r.on(proc, func(q request) (rpc.Result, error) {
			if bytes.Contains(q.Head, []byte("guest")) {
				return q.refuse(nfs3.ErrNoSpc)
			}
			return q.forward()
		})
		write(t, guest, []byte("no"))
		write(t, owner, []byte("kept"))
		assert.NoError(t, owner.Close(), proc)
		require.ErrorIs(t, guest.Close(), syscall.ENOSPC)
		r.survives("f", []byte("kept"))
	}
}

func TestClientCloseReportsALossThatALaterOneFollowed(t *testing.T) {
	r := smallRig(t)
	first := r.create("f")
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrNoSpc) })
	write(t, first, []byte("x"))
	require.NoError(t, first.inode.flush(t.Context()))
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrIO) })
	require.ErrorIs(t, r.client.WriteFile(t.Context(), "f", []byte("y"), 0o644), syscall.EIO)
	assert.ErrorIs(t, r.client.Close(), syscall.ENOSPC)
	assert.ErrorIs(t, first.Close(), syscall.ENOSPC)
}

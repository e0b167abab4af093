package nfs

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestWholeFilesAreWrittenAndRead(t *testing.T) {
	r := smallRig(t)
	for _, size := range []int{50*block + 1, block, 5, 0} {
		require.NoError(t, r.client.WriteFile(t.Context(), "f", random(size), 0o600))
		r.server.Reboot()
		got, err := r.client.ReadFile(t.Context(), "f")
		require.NoError(t, err)
		assert.Equal(t, random(size), got)
	}
	_, err := r.client.ReadFile(t.Context(), ".")
	require.ErrorIs(t, err, syscall.EISDIR)
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrNoSpc) })
	require.ErrorIs(t, r.client.WriteFile(t.Context(), "f", random(5), 0o600), syscall.ENOSPC)
}

func TestTreesAreMadeAndRemoved(t *testing.T) {
	r := smallRig(t)
	ctx, c := t.Context(), r.client
	for _, name := range []string{"a/b//c/", "a/b", "a/x/.", "kept/d"} {
		require.NoError(t, c.MkdirAll(ctx, name, 0o755))
	}
	for i := range 80 {
		r.put(fmt.Sprint("a/b/c/", i), nil)
	}
	require.NoError(t, c.Symlink(ctx, "/kept", "a/link"))
	require.ErrorIs(t, c.MkdirAll(ctx, "a/b/c/0/d", 0o755), syscall.ENOTDIR)
	for _, name := range []string{".", "/", "a/.", "a/..", "a/b/../"} {
		require.ErrorIs(t, c.RemoveAll(ctx, name), syscall.EINVAL, name)
	}

	r.put("a/x/stuck", nil)
	require.NoError(t, c.Chmod(ctx, "a/x", 0o555))
	assert.Equal(t, pathError("removeall", "a/x/stuck", Status(nfs3.ErrAcces)), c.RemoveAll(ctx, "a"))
	assert.False(t, c.isDir(ctx, "a/b"), "the rest is removed")
	require.NoError(t, c.Chmod(ctx, "a/x", 0o755))
	for _, name := range []string{"a/", "a", "a/b", ""} {
		require.NoError(t, c.RemoveAll(ctx, name))
	}
	assert.False(t, c.isDir(ctx, "a"))
	assert.True(t, c.isDir(ctx, "kept/d"))
}

func TestEntriesStopsWithItsCallerOrAnError(t *testing.T) {
	r := smallRig(t)
	r.script(func(uint64) ([]nfs3.Entry, bool) { return []nfs3.Entry{{Name: "a", Cookie: 1}}, false })
	for _, err := range r.client.Entries(t.Context(), ".") {
		require.NoError(t, err)
		break
	}
	assert.Equal(t, 1, r.count(nfs3.ProcReaddirplus))
	var errs []error
	for _, err := range r.client.Entries(t.Context(), ".") {
		errs = append(errs, err)
	}
	assert.Equal(t, []error{nil, pathError("readdir", ".", metacache.ErrCircle)}, errs)
}

func TestErrorsAboutTwoNamesAreThoseOfPackageOS(t *testing.T) {
	r := smallRig(t)
	ctx, c := t.Context(), r.client
	require.NoError(t, c.MkdirAll(ctx, "d/e", 0o755))
	require.NoError(t, c.Mkdir(ctx, "empty", 0o755))
	for _, test := range []struct {
		do   func(ctx context.Context, oldname, newname string) error
		want os.LinkError
	}{
		{c.Rename, os.LinkError{Op: "rename", Old: "d", New: "empty", Err: syscall.EEXIST}},
		{c.Rename, os.LinkError{Op: "rename", Old: "no", New: "empty", Err: Status(nfs3.ErrNoEnt)}},
		{c.Rename, os.LinkError{Op: "rename", Old: "d/.", New: "new", Err: syscall.EBUSY}},
		{c.Link, os.LinkError{Op: "link", Old: "d", New: "new", Err: syscall.EPERM}},
		{c.Link, os.LinkError{Op: "link", Old: "d", New: "empty", Err: syscall.EEXIST}},
		{c.Symlink, os.LinkError{Op: "symlink", Old: "", New: "new", Err: syscall.ENOENT}},
	} {
		assert.Equal(t, &test.want, test.do(ctx, test.want.Old, test.want.New))
	}
}

func TestLengthModeAndOwnerChange(t *testing.T) {
	r := smallRig(t)
	ctx, c, f := t.Context(), r.client, r.open("f", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	for i, text := range []string{"abcdef", "xyz"} {
		_, err := f.WriteString(text)
		require.NoError(t, err)
		require.NoError(t, f.Truncate(int64(4+2*i)))
	}
	require.NoError(t, c.Truncate(ctx, "f", 7))
	r.survives("f", []byte("abcdxy\x00"))
	require.NoError(t, f.Chmod(0o444))
	require.ErrorIs(t, f.Chown(0, -1), syscall.EPERM)
	require.ErrorIs(t, c.Truncate(ctx, "f", 0), fs.ErrPermission)
	require.ErrorIs(t, c.Truncate(ctx, ".", 0), syscall.EISDIR)
	require.NoError(t, f.Close())
	require.ErrorIs(t, f.Truncate(0), fs.ErrClosed)
	require.ErrorIs(t, r.openAhead(os.O_RDONLY).Truncate(0), syscall.EINVAL)

	require.NoError(t, c.Symlink(ctx, "f", "link"))
	require.NoError(t, c.Lchown(r.asUser(0), "link", 5, -1))
	assert.Equal(t, []uint32{5, 1000}, []uint32{r.node("link").Attr.UID, r.node("f").Attr.UID})
}

func TestFSServesHTTP(t *testing.T) {
	r := smallRig(t)
	r.put("f", []byte("0123456789"))
	require.Implements(t, (*fs.ReadFileFS)(nil), r.client.FS())
	for target, want := range map[string]string{"/f": "234", "/": `href="f"`, "/none": "404"} {
		response, req := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil)
		req.Header.Set("Range", "bytes=2-4")
		http.FileServerFS(r.client.FS()).ServeHTTP(response, req)
		assert.Contains(t, response.Body.String(), want)
		assert.NotContains(t, response.Body.String(), "012")
	}
}

// A slowTransport takes an hour over each WRITE.
type slowTransport struct{ rpc.Transport }

func (s slowTransport) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	if nfs3.Proc(call.Head[23]) == nfs3.ProcWrite {
		select {
		case <-time.After(time.Hour):
		case <-ctx.Done():
			return rpc.Result{}, ctx.Err()
		}
	}
	return s.Transport.RoundTrip(ctx, call)
}

// withSlowData runs test on a fake clock, with a client that holds data for a slowTransport.
func withSlowData(t *testing.T, test func(t *testing.T, c *Client)) {
	synctest.Test(t, func(t *testing.T) {
		c, err := NewClient(t.Context(), slowTransport{newCanned(roomy)}, Handle{}, Config{})
		require.NoError(t, err)
		write(t, c.Handles().Open(t.Context(), Node{}, os.O_WRONLY), random(block))
		test(t, c)
	})
}

func TestShutdownFlushesForAsLongAsItsContextLasts(t *testing.T) {
	for patience, want := range map[time.Duration]error{2 * time.Hour: nil, time.Hour / 2: context.DeadlineExceeded} {
		withSlowData(t, func(t *testing.T, c *Client) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			start := time.Now()
			require.ErrorIs(t, c.Shutdown(ctx), want)
			assert.Equal(t, min(patience, time.Hour), time.Since(start))
			require.ErrorIs(t, c.Ping(t.Context()), fs.ErrClosed)
			require.ErrorIs(t, c.Close(), want)
		})
	}
}

func TestCloseCutsAShutdownShort(t *testing.T) {
	withSlowData(t, func(t *testing.T, c *Client) {
		closed := make(chan error)
		time.AfterFunc(time.Second, func() { closed <- c.Close() })
		require.ErrorIs(t, c.Shutdown(t.Context()), context.DeadlineExceeded)
		require.ErrorIs(t, <-closed, context.DeadlineExceeded)
	})
}

func TestStatsCountCallsErrorsAndLatency(t *testing.T) {
	withSlowData(t, func(t *testing.T, c *Client) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := c.Handles().Write(ctx, Handle{}, random(block), 0, true)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, c.Shutdown(t.Context()))
		text, err := json.Marshal(c.Stats().Procedures[nfs3.ProcWrite])
		require.NoError(t, err)
		const all = `{"total_ns": 3660e9, "p50_ns": 68719476736, "p90_ns": 3600e9, "p99_ns": 3600e9,
			"histogram": {"68719476736": 1, "9223372036854775807": 1}}`
		assert.JSONEq(t, `{"name": "WRITE", "calls": 2, "errors": 1, "jukeboxes": 0,
			"total_latency_ns": 3660e9, "mean_latency_ns": 1830e9, "max_latency_ns": 3600e9,
			"latency": `+all+`, "queued": `+all+`,
			"on_wire": {"total_ns": 0, "p50_ns": 0, "p90_ns": 0, "p99_ns": 0, "histogram": {"1024": 2}}}`, string(text))
	})
}

func TestOpenHeedsTheFlagsOfPackageSyscall(t *testing.T) {
	r := smallRig(t)
	r.put("f", nil)
	require.NoError(t, r.client.Symlink(t.Context(), "f", "link"))
	for _, c := range []struct {
		name string
		flag int
		want error
	}{
		{"f", syscall.O_DIRECTORY, syscall.ENOTDIR},
		{"new", syscall.O_DIRECTORY | os.O_CREATE, syscall.EINVAL},
		{"link", syscall.O_NOFOLLOW, syscall.ELOOP},
		{"link", syscall.O_NOFOLLOW | os.O_CREATE | os.O_WRONLY, syscall.ELOOP},
		{"f/", os.O_CREATE, syscall.EISDIR},
	} {
		_, err := r.client.OpenFile(t.Context(), c.name, c.flag, 0o644)
		require.ErrorIs(t, err, c.want, c.name)
	}
	require.NoError(t, r.open(".", syscall.O_DIRECTORY).Close())
	f := r.open("f", os.O_WRONLY|syscall.O_NOFOLLOW|syscall.O_DSYNC)
	defer f.Close()
	write(t, f, []byte("safe"))
	assert.Zero(t, r.client.Handles().UnflushedEnd(f.Handle()))
}

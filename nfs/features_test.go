package nfs

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// threeCopies is a size for which the server needs three COPYs.
const threeCopies = 9<<20 + 5

// ran returns how often the server has answered op. The server's own count leaves out what it does not support.
func (r *sessionRig) ran(op string) int {
	ops := r.client.Stats().Operations
	if i := slices.IndexFunc(ops, func(p ProcStats) bool { return p.Name == op }); i >= 0 {
		return int(ops[i].Calls)
	}
	return 0
}

// fileWith returns a new file, whose data has not been flushed.
func (r *sessionRig) fileWith(name string, data []byte) *File {
	f, err := r.client.Create(r.t.Context(), name)
	require.NoError(r.t, err)
	_, err = f.WriteAt(data, 0)
	require.NoError(r.t, err)
	return f
}

func (r *sessionRig) holds(name string, want []byte) {
	r.t.Helper()
	got, err := r.client.ReadFile(r.t.Context(), name)
	require.NoError(r.t, err)
	require.True(r.t, bytes.Equal(want, got), "%s has %d bytes that are not the %d wanted", name, len(got), len(want))
}

// argSizes has the size of the arguments of the operations that the tests pick out.
var argSizes = map[nfs4.Op]int{nfs4.OpCopy: 68, nfs4.OpCommit: 12, nfs4.OpListXattrs: 12}

// onEach hands f every call that ends in op. It suits calls that come one at a time.
func (r *sessionRig) onEach(op nfs4.Op, f fault) {
	r.onNextCall(func(q request) (rpc.Result, error) {
		r.onEach(op, f)
		if at := len(q.Head) - argSizes[op] - 4; at > 0 && binary.BigEndian.Uint32(q.Head[at:]) == uint32(op) {
			return f(q)
		}
		return q.forward()
	})
}

// replacing returns a fault that puts another result in place of the last one, which has the given size.
func replacing(size int, result func(*nfs4.Coder)) fault {
	return func(q request) (rpc.Result, error) {
		used, err := q.forward()
		if err == nil {
			c := nfs4.Coder{Out: q.Reply[:used.ReplyLen-size]}
			result(&c)
			used.ReplyLen = len(c.Out)
		}
		return used, err
	}
}

const copyResult, emptyXattrList = 32, 16

func TestCopyRangeComesAfterWritesAndIsStable(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		data, old := random(threeCopies), random(1<<20)
		src, dst := r.fileWith("src", data), r.fileWith("dst", old)
		page := make([]byte, block)
		_, err := dst.Read(page) // That starts read-ahead.
		require.NoError(t, err)
		_, err = dst.WriteAt(old[:block], 2*block)
		require.NoError(t, err)

		n, err := dst.CopyRange(src, 7, block, math.MaxInt64)
		require.NoError(t, err)
		assert.EqualValues(t, len(data)-7, n)
		assert.Equal(t, 3, r.ran("COPY"))
		_, err = dst.Read(page)
		require.NoError(t, err)
		assert.Equal(t, data[7:7+block], page)

		n, err = dst.CopyRange(src, threeCopies+1, 0, 1)
		require.NoError(t, err)
		assert.Zero(t, n)
		r.server.Reboot()
		r.holds("dst", slices.Concat(old[:block], data[7:]))
	})
}

func TestCopyOutdatesReadAhead(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		data, page := random(block), make([]byte, block)
		src, dst := r.fileWith("src", data), r.fileWith("dst", random(1<<20))
		_, err := dst.Read(page)
		require.NoError(t, err)
		_, err = dst.CopyRange(src, 0, block, block)
		require.NoError(t, err)
		_, err = dst.Read(page)
		require.NoError(t, err)
		assert.Equal(t, data, page)
	})
}

func TestCopyIsMadeAgainAfterAReboot(t *testing.T) {
	for op, skip := range map[nfs4.Op]int{nfs4.OpCopy: 1, nfs4.OpCommit: 0} {
		withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
			data := random(threeCopies)
			src, dst := r.fileWith("src", data), r.fileWith("dst", nil)
			require.NoError(t, src.Sync())
			r.onEach(op, func(q request) (rpc.Result, error) {
				if skip--; skip == -1 {
					r.server.Reboot()
				}
				return q.forward()
			})
			n, err := dst.CopyRange(src, 0, 0, threeCopies)
			require.NoError(t, err)
			assert.EqualValues(t, threeCopies, n)
			assert.GreaterOrEqual(t, r.ran("COPY"), 5, "with a reboot before %v", op)
			r.server.Reboot()
			r.holds("dst", data)
		})
	}
}

func TestIOCopyStaysOnTheServerAndMovesBothOffsets(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		data := random(threeCopies)
		src, dst := r.fileWith("src", data), r.fileWith("dst", nil)
		write(t, dst, []byte("head"))
		n, err := io.CopyN(dst, src, 100)
		require.NoError(t, err)
		assert.EqualValues(t, 100, n)
		n, err = io.Copy(dst, src)
		require.NoError(t, err)
		assert.EqualValues(t, len(data)-100, n)
		assert.Zero(t, r.ran("READ"))
		_, err = io.CopyN(dst, src, 1)
		require.ErrorIs(t, err, io.EOF)
		write(t, dst, []byte("tail"))
		require.NoError(t, dst.Close())
		r.holds("dst", slices.Concat([]byte("head"), data, []byte("tail")))
	})
}

func TestCopiesInOppositeDirectionsDoNotWaitForEachOther(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		a, b := r.fileWith("a", random(block)), r.fileWith("b", random(block))
		var copies sync.WaitGroup
		for _, pair := range slices.Repeat([][2]*File{{a, b}, {b, a}}, 20) {
			copies.Go(func() {
				_, err := io.CopyN(pair[0], pair[1], 1)
				assert.NoError(t, err)
			})
		}
		copies.Wait()
		assert.Equal(t, 40, r.ran("COPY"))
	})
}

func TestIOCopyReadsAndWritesWhereTheServerDoesNotCopy(t *testing.T) {
	var forged nfs4.Verifier
	refusing := func(status nfs4.Status) fault {
		return func(q request) (rpc.Result, error) {
			used, err := q.forward()
			used.ReplyLen -= copyResult
			binary.BigEndian.PutUint32(q.Reply[rpc.ReplyHeaderSize:], uint32(status))
			binary.BigEndian.PutUint32(q.Reply[used.ReplyLen-4:], uint32(status))
			return used, err
		}
	}
	for name, c := range map[string]struct {
		config server.Config
		op     nfs4.Op
		fault  fault
		want   error
		copies int // that the server sees for a CopyRange and an io.Copy
	}{
		"4.1":        {config: server.Config{Versions: server.Version41}, want: errors.ErrUnsupported},
		"NOTSUPP":    {config: server.Config{Unsupported: []string{"COPY"}}, want: syscall.ENOTSUP, copies: 1},
		"OP_ILLEGAL": {op: nfs4.OpCopy, fault: refusing(nfs4.ErrOpIllegal), want: syscall.ENOTSUP, copies: 1},
		"XDEV":       {op: nfs4.OpCopy, fault: refusing(nfs4.ErrXDev), want: syscall.EXDEV, copies: 2},
		"no bytes":   {op: nfs4.OpCopy, fault: replacing(copyResult, new(nfs4.CopyRes).Code), want: errCopyStalled, copies: 2},
		"all lost":   {op: nfs4.OpCommit, fault: replacing(8, forged.Code), want: errCopiesLost, copies: 2 * mismatchesBeforeFailure},
	} {
		t.Run(name, func(t *testing.T) {
			withSession(t, c.config, func(t *testing.T, r *sessionRig) {
				data := random(block)
				src, dst := r.fileWith("src", data), r.fileWith("dst", nil)
				if c.fault != nil {
					r.onEach(c.op, c.fault)
				}
				n, err := dst.CopyRange(src, 0, 0, block)
				require.ErrorIs(t, err, c.want)
				assert.Zero(t, n)
				n, err = io.Copy(dst, src)
				require.NoError(t, err)
				assert.EqualValues(t, block, n)
				assert.Equal(t, c.copies, r.ran("COPY"))
				require.NoError(t, dst.Close())
				r.server.Reboot()
				r.holds("dst", data)
			})
		})
	}
}

func TestCopyChecksItsArgumentsAndTheReply(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		ctx, h := t.Context(), r.client.Handles()
		src, dst, closed := r.fileWith("src", random(block)), r.fileWith("dst", nil), r.fileWith("closed", nil)
		require.NoError(t, closed.Close())
		ended, end := context.WithCancel(ctx)
		end()
		failure := func(_ int64, err error) error { return err }
		as := func(f *File, flag int) *File { return h.Open(ctx, Node{Handle: f.Handle()}, flag) }
		stranger := h.Open(WithCredential(ctx, rpc.AuthSys{UID: 7}.Credential()), Node{Handle: src.Handle()}, os.O_RDONLY)
		assert.ErrorIs(t, failure(dst.CopyRange(src, -1, 0, 1)), syscall.EINVAL)
		assert.ErrorIs(t, failure(dst.CopyRange(src, 0, math.MaxInt64, 1)), syscall.EFBIG)
		assert.ErrorIs(t, failure(src.CopyRange(src, 0, 9, 10)), syscall.EINVAL)
		assert.ErrorIs(t, failure(dst.CopyRange(as(src, os.O_WRONLY), 0, 0, 1)), syscall.EBADF)
		assert.ErrorIs(t, failure(as(dst, os.O_RDONLY).CopyRange(src, 0, 0, 1)), syscall.EBADF)
		assert.ErrorIs(t, failure(as(dst, os.O_WRONLY|os.O_APPEND).CopyRange(src, 0, 0, 1)), syscall.EBADF)
		assert.ErrorIs(t, failure(dst.CopyRange(stranger, 0, 0, 1)), syscall.EXDEV)
		assert.ErrorIs(t, failure(dst.CopyRange(closed, 0, 0, 1)), os.ErrClosed)
		assert.ErrorIs(t, failure(dst.CopyRange(src.WithContext(ended), 0, 0, 1)), context.Canceled)
		assert.Zero(t, r.ran("COPY"))
		assert.NoError(t, failure(src.CopyRange(src, 0, 10, 10)))

		for _, res := range []nfs4.CopyRes{{Count: 11, Consecutive: true}, {Count: 1 << 63, Consecutive: true}, {Count: 5}} {
			r.onEach(nfs4.OpCopy, replacing(copyResult, res.Code))
			assert.ErrorIs(t, failure(dst.CopyRange(src, 0, 0, 10)), rpc.ErrProtocol, "%+v", res)
		}
	})
}

func TestCopyToAFullDiskReportsWhatIsStable(t *testing.T) {
	withSession(t, server.Config{MaxBytes: 15 << 20}, func(t *testing.T, r *sessionRig) {
		data := random(threeCopies)
		n, err := io.Copy(r.fileWith("dst", nil), r.fileWith("src", data))
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.Positive(t, n)
		r.server.Reboot()
		r.holds("dst", data[:n])
	})
}

// seeks returns the offset that each search finds, or -1 for ENXIO.
func seeks(t *testing.T, f *File, whence int, offsets ...int64) (found []int64) {
	for _, offset := range offsets {
		at, err := f.Seek(offset, whence)
		if err != nil {
			require.ErrorIs(t, err, syscall.ENXIO)
			at = -1
		}
		found = append(found, at)
	}
	return found
}

func TestHolesArePunchedFoundAndAllocated(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		data := random(4 * block)
		f := r.fileWith("f", data)
		require.NoError(t, f.PunchHole(block, block))
		require.NoError(t, f.PunchHole(3*block, 9*block))
		assert.Equal(t, []int64{-1, 5, 2 * block, -1, -1}, seeks(t, f, SeekData, -1, 5, block, 3*block, 4*block))
		assert.Equal(t, []int64{block, block + 1, -1, 3 * block}, seeks(t, f, SeekHole, 0, block+1, 4*block, 2*block))
		write(t, f, []byte("x")) // It goes where the last search ended, and the next one sees it.
		assert.Equal(t, []int64{4 * block}, seeks(t, f, SeekHole, 2*block))

		require.NoError(t, f.Allocate(0, 5*block))
		r.holds("f", slices.Concat(data[:block], make([]byte, block), data[2*block:3*block], []byte("x"), make([]byte, 2*block-1)))
		assert.ErrorIs(t, f.Allocate(0, 0), syscall.EINVAL)
		assert.ErrorIs(t, f.PunchHole(-1, 1), syscall.EINVAL)
		assert.ErrorIs(t, f.Allocate(1, math.MaxInt64), syscall.EFBIG)
	})
}

func TestSeekDistrustsTheServersOffset(t *testing.T) {
	for _, res := range []nfs4.SeekRes{{Offset: 9}, {Offset: 1 << 63}} {
		_, err := seekResult(res, 10, 100, true)
		assert.ErrorIs(t, err, rpc.ErrProtocol)
	}
	for _, res := range []nfs4.SeekRes{{EOF: true}, {EOF: true, Offset: math.MaxUint64}, {Offset: 200}} {
		at, err := seekResult(res, 10, 100, true)
		require.NoError(t, err)
		assert.EqualValues(t, 100, at)
		_, err = seekResult(res, 10, 100, false)
		assert.ErrorIs(t, err, syscall.ENXIO)
	}
}

func TestMissingFeaturesFallBackOrGiveENOTSUP(t *testing.T) {
	check := func(t *testing.T, c *Client) {
		ctx := t.Context()
		f, err := c.Create(ctx, "f")
		require.NoError(t, err)
		write(t, f, make([]byte, 2*block))
		assert.Equal(t, []int64{5, -1}, seeks(t, f, SeekData, 5, 2*block))
		assert.Equal(t, []int64{2 * block, -1}, seeks(t, f, SeekHole, 5, 2*block))
		_, copyErr := f.CopyRange(f, 0, block, 1)
		_, getErr := c.Getxattr(ctx, "f", "user.a")
		_, listErr := c.Listxattr(ctx, "f")
		for i, err := range []error{
			f.Allocate(0, 1), f.PunchHole(0, 1), copyErr, getErr, listErr,
			c.Setxattr(ctx, "f", "user.a", nil, 0), c.Removexattr(ctx, "f", "user.a"),
		} {
			assert.ErrorIs(t, err, syscall.ENOTSUP, "call %d", i)
		}
		require.NoError(t, f.Close())
	}
	check(t, smallRig(t).client)
	withSession(t, server.Config{Versions: server.Version41}, func(t *testing.T, r *sessionRig) { check(t, r.client) })
	all := strings.Fields("COPY SEEK ALLOCATE DEALLOCATE GETXATTR SETXATTR LISTXATTRS REMOVEXATTR")
	withSession(t, server.Config{Unsupported: all}, func(t *testing.T, r *sessionRig) {
		check(t, r.client)
		assert.Equal(t, 1, r.ran("SEEK"))
	})
}

func TestExtendedAttributesFollowLinux(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		ctx, c, large := t.Context(), r.client, random(maxXattrValue)
		require.NoError(t, c.WriteFile(ctx, "f", nil, 0o644))
		require.NoError(t, c.Symlink(ctx, "f", "link"))
		require.ErrorIs(t, c.Setxattr(ctx, "f", "user.a", nil, XattrReplace), syscall.ENODATA)
		require.NoError(t, c.Setxattr(ctx, "f", "user.a", []byte("one"), XattrCreate))
		require.ErrorIs(t, c.Setxattr(ctx, "f", "user.a", nil, XattrCreate), syscall.EEXIST)
		require.NoError(t, c.Setxattr(ctx, "link", "user.a", large, XattrReplace))
		require.NoError(t, c.Setxattr(ctx, "f", "user.empty", nil, 0))
		value, err := c.Getxattr(ctx, "f", "user.a")
		require.NoError(t, err)
		names, err := c.Listxattr(ctx, "f")
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{"user.a", "user.empty"}, names)
		assert.Equal(t, large, value, "after another call")
		require.NoError(t, c.Removexattr(ctx, "f", "user.a"))
		require.ErrorIs(t, c.Removexattr(ctx, "f", "user.a"), syscall.ENODATA)
		_, err = c.Getxattr(ctx, "f", "user.a")
		require.ErrorIs(t, err, syscall.ENODATA)

		sets := r.ran("SETXATTR")
		for attr, want := range map[string]error{
			"trusted.a": syscall.ENOTSUP, "": syscall.ERANGE, "user.": syscall.EINVAL, "user.a\x00": syscall.EINVAL,
			"user." + strings.Repeat("a", 251): syscall.ERANGE,
		} {
			assert.ErrorIs(t, c.Setxattr(ctx, "f", attr, nil, 0), want, "%q", attr)
		}
		assert.ErrorIs(t, c.Setxattr(ctx, "f", "user.a", append(large, 0), 0), syscall.E2BIG)
		assert.ErrorIs(t, c.Setxattr(ctx, "f", "user.a", nil, XattrCreate|XattrReplace), syscall.EINVAL)
		assert.Equal(t, sets, r.ran("SETXATTR"))
	})
}

func TestListOfAttributesEndsWhateverTheServerSays(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		h, long := r.client.Handles(), nfs4.Name(strings.Repeat("a", 250))
		for i, c := range []struct {
			names []nfs4.Name
			want  error
		}{
			{[]nfs4.Name{long, long}, syscall.E2BIG},
			{nil, rpc.ErrProtocol},
			{[]nfs4.Name{""}, rpc.ErrProtocol},
			{[]nfs4.Name{"a\x00security.b"}, rpc.ErrProtocol},
			{[]nfs4.Name{long + "a"}, rpc.ErrProtocol},
		} {
			r.onEach(nfs4.OpListXattrs, replacing(emptyXattrList, (&nfs4.ListXattrsRes{Names: c.names}).Code))
			_, err := h.Listxattr(t.Context(), h.Root())
			assert.ErrorIs(t, err, c.want, "case %d", i)
		}
	})
}

// withConfig is withSession for a client with more of a configuration.
func withConfig(t *testing.T, config Config, test func(*testing.T, *sessionRig)) {
	withServer(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		var err error
		config.Version, config.Dir, config.Credential = Version42, server.Export, rpc.AuthSys{}.Credential()
		r.client, err = NewClient(t.Context(), r, Handle{}, config)
		require.NoError(t, err)
		test(t, r)
	})
}

func TestReadOnlyClientRefusesTheChangesOfVersion42(t *testing.T) {
	withConfig(t, Config{ReadOnly: true}, func(t *testing.T, r *sessionRig) {
		ctx, h := t.Context(), r.client.Handles()
		f := h.Open(ctx, Node{Handle: h.Root()}, os.O_RDWR)
		assert.Zero(t, r.compounds(func() {
			_, copyErr := f.CopyRange(f, 0, 1, 1)
			for i, err := range []error{
				copyErr, f.Allocate(0, 1), f.PunchHole(0, 1),
				h.Setxattr(ctx, h.Root(), "user.a", nil, 0), h.Removexattr(ctx, h.Root(), "user.a"),
			} {
				assert.ErrorIs(t, err, syscall.EROFS, "call %d", i)
			}
		}))
	})
}

func TestCacheShowsTheChangesOfVersion42AtOnce(t *testing.T) {
	cache := &CacheConfig{FileMin: time.Hour, FileMax: time.Hour, DirMin: time.Hour, DirMax: time.Hour}
	withConfig(t, Config{Cache: cache}, func(t *testing.T, r *sessionRig) {
		ctx, c := t.Context(), r.client
		src, dst := r.fileWith("src", random(block)), r.fileWith("dst", nil)
		cached := func() Attr {
			info, err := c.Stat(ctx, "dst")
			require.NoError(t, err)
			node, _ := NodeOf(info)
			return node.Attr
		}
		for i, change := range []func() error{
			func() error { _, err := io.Copy(dst, src); return err },
			func() error { return dst.Allocate(0, 2*block) },
			func() error { return dst.PunchHole(0, block) },
			func() error { return c.Setxattr(ctx, "dst", "user.a", nil, 0) },
			func() error { return c.Removexattr(ctx, "dst", "user.a") },
		} {
			time.Sleep(time.Second)
			before := cached()
			require.Zero(t, r.compounds(func() { cached() }))
			require.NoError(t, change())
			assert.True(t, cached().Ctime.After(before.Ctime), "change %d", i)
		}
	})
}

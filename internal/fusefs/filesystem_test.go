package fusefs

import (
	"context"
	"encoding/binary"
	"fmt"
	"io/fs"
	"log/slog"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// These tests play the kernel themselves. Those that mount need root, /dev/fuse and the build tag fuse.

var rootHeader = fuse.InHeader{NodeId: fuse.FUSE_ROOT_ID}

func unmounted(t *testing.T, config Config) (*fileSystem, *harness.Harness) {
	h := harness.New(t, harness.Config{Parallel: true})
	fs, err := newFileSystem(h.Client(), config)
	require.NoError(t, err)
	t.Cleanup(fs.abandon)
	return fs, h
}

// failure turns a reply into a refusal that has the given number of absent attributes.
func failure(reply []byte, status nfs3.Status, attributes int) []byte {
	const header = 24
	return append(binary.BigEndian.AppendUint32(reply[:header:header], uint32(status)), make([]byte, 4*attributes)...)
}

func TestAttributeLifetimeGrowsUntilAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs, h := unmounted(t, Config{DirMin: 3 * time.Second, DirMax: 20 * time.Second})
		var seconds []float64
		for i := range 7 {
			if i == 5 {
				require.NoError(t, h.Client().Mkdir(t.Context(), "d", 0o755))
			}
			var out fuse.AttrOut
			require.Equal(t, fuse.OK, fs.GetAttr(nil, &fuse.GetAttrIn{InHeader: rootHeader}, &out))
			seconds = append(seconds, out.Timeout().Seconds())
			time.Sleep(out.Timeout())
		}
		assert.Equal(t, []float64{3, 6, 12, 20, 20, 3, 6}, seconds)
	})
}

func TestReplyFromBeforeAWriteDoesNotShrinkTheFile(t *testing.T) {
	fs, _ := unmounted(t, Config{FileMin: time.Hour, FileMax: time.Hour})
	n := fs.intern(nfs.Node{}, fs.now())
	asked := fs.now() - 1
	fs.wrote(n, 100, false)
	n.Absorb(metacache.Attr{}, asked)
	attr, left := fs.describe(n)
	assert.EqualValues(t, 100, attr.Size)
	assert.Zero(t, left)
}

func TestNodesFollowHandlesAndNotFileIDs(t *testing.T) {
	system, _ := unmounted(t, Config{})
	id := func(handle byte, mode fs.FileMode) uint64 {
		h, err := nfs.NewHandle([]byte{handle})
		require.NoError(t, err)
		return system.intern(nfs.Node{Handle: h, Attr: nfs.Attr{FileID: 7, Mode: mode}}, system.now()).id
	}
	first := id(1, 0)
	assert.Equal(t, first, id(1, 0), "a hard link")
	assert.NotEqual(t, first, id(2, 0), "a reused fileid")
	reused := id(1, fs.ModeDir)
	assert.NotEqual(t, first, reused, "a reused handle")

	system.Forget(first, 1)
	assert.NotNil(t, system.nodes.Get(first))
	system.Forget(first, 1)
	assert.Nil(t, system.nodes.Get(first))
	assert.Equal(t, reused, id(1, fs.ModeDir))
	assert.NotEqual(t, inodeNumber(1, 1, 7), inodeNumber(1, 2, 7), "another file system")
}

func listRoot(t *testing.T, fs *fileSystem, l *listing, offset uint64) []fuse.DirEntry {
	l.dir, fs.listings[1] = fs.nodes.Get(fuse.FUSE_ROOT_ID), l
	out := fuse.NewDirEntryList(make([]byte, 1<<20), offset)
	require.Equal(t, fuse.OK, fs.ReadDirPlus(nil, &fuse.ReadIn{InHeader: rootHeader, Fh: 1, Offset: offset}, out))
	entries, _, err := fuse.ParseDirLookupEntries(out.Bytes())
	require.NoError(t, err)
	return entries
}

func TestHugeCookiesBecomeSmallOffsets(t *testing.T) {
	fs, _ := unmounted(t, Config{})
	root := fs.nodes.Get(fuse.FUSE_ROOT_ID)
	l := &listing{dir: root, listed: listed{entries: fs.dots(root)}}
	require.NoError(t, fs.addPage(l, nfs.DirPage{EOF: true, Entries: []nfs.Entry{
		{Name: "a", FileID: 5, Next: nfs.Cursor{Cookie: 1 << 63}}, {Name: "b", FileID: 6, Next: nfs.Cursor{Cookie: 1<<64 - 1}},
	}}, fs.now()))
	assert.Equal(t, []fuse.DirEntry{{Name: "a", Ino: 5, Off: 3}, {Name: "b", Ino: 6, Off: 4}}, listRoot(t, fs, l, 2))
	assert.Equal(t, []fuse.DirEntry{{Name: "b", Ino: 6, Off: 4}}, listRoot(t, fs, l, 3))
	assert.Empty(t, listRoot(t, fs, l, 1<<63))
}

func TestListingSurvivesAnExpiredCookie(t *testing.T) {
	fs, h := unmounted(t, Config{})
	want := []string{".", ".."}
	for i := range 600 {
		want = append(want, fmt.Sprintf("%0200d", i))
		require.NoError(t, h.Client().Mkdir(t.Context(), want[len(want)-1], 0o755))
	}
	h.Inject(harness.AtServer("bad cookie", func(x *harness.Exchange) {
		body := binary.BigEndian.AppendUint32(nil, x.Call.XID)
		body = append(binary.BigEndian.AppendUint32(body, 1), make([]byte, 16)...) // an accepted reply
		x.Send(&server.Reply{
			Header: rpcrdma.Header{XID: x.Call.XID, Credits: server.DefaultCredits},
			Body:   failure(body, nfs3.ErrBadCookie, 1),
		})
	}), harness.Trigger{Procedure: "READDIRPLUS", Skip: 1})
	var got []string
	for l, more := new(listing), true; more; {
		entries := listRoot(t, fs, l, uint64(len(got)))
		for _, e := range entries {
			got = append(got, e.Name)
		}
		more = len(entries) > 0
	}
	assert.Equal(t, want, got)
}

func TestGroupsCountOnlyIfTheProcessIsTheCallers(t *testing.T) {
	const status = "Name:\tGroups: 0\nUid:\t5\t5\t5\t6\nGid:\t7\t7\t7\t7\nGroups:\t10 4294967294 \nNStgid:\t1\n"
	assert.Equal(t, []uint32{10, 4294967294}, groupsOf(status, 6))
	assert.Empty(t, groupsOf(status, 7))
	assert.Empty(t, groupsOf("", 6))
}

func TestStatsRefuseAnyOtherDirectory(t *testing.T) {
	_, err := ReadStats(t.TempDir())
	assert.ErrorContains(t, err, "is not the mount point of an nfsrdma file system")
	_, err = ReadStats(t.TempDir() + "/missing")
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestOnlyErrnosAboutFilesReachPrograms(t *testing.T) {
	fs, _ := unmounted(t, Config{Logger: slog.New(slog.DiscardHandler)})
	for err, want := range map[error]syscall.Errno{
		nfs.Status(nfs3.ErrDQuot): syscall.EDQUOT,
		syscall.EROFS:             syscall.EROFS,
		&rpc.AuthError{}:          syscall.EACCES,
		context.Canceled:          syscall.EINTR,
		syscall.ECONNREFUSED:      syscall.EIO,
	} {
		assert.Equal(t, fuse.Status(want), fs.status(fmt.Errorf("wrapped: %w", err)), "%v", err)
	}
}

//go:build fuse && linux

package fusefs

import (
	"bytes"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// siteWithout mounts a server that lacks the given operations.
func siteWithout(t *testing.T, version nfs.Version, ops ...string) *site {
	return mountOn(t, harness.New(t, harness.Config{
		Parallel: true, Options: nfsrdma.Options{Version: version}, Server: server.Config{Unsupported: ops},
	}), cached())
}

// answered returns how often the server has answered op. The server's own count leaves out what it does not support.
func (s *site) answered(op string) int {
	ops := s.Client().Stats().Operations
	if i := slices.IndexFunc(ops, func(p nfs.ProcStats) bool { return p.Name == op }); i >= 0 {
		return int(ops[i].Calls)
	}
	return 0
}

// filled returns a new file that is open for reading and writing, and whose data has not been flushed.
func (s *site) filled(name string, data []byte) *os.File {
	f := s.open(name, os.O_RDWR|os.O_CREATE)
	_, err := f.WriteAt(data, 0)
	require.NoError(s.t, err)
	return f
}

// requireData reads f through the pages that the kernel has.
func requireData(t *testing.T, f *os.File, want []byte) {
	t.Helper()
	info, err := f.Stat()
	require.NoError(t, err)
	require.EqualValues(t, len(want), info.Size())
	got, err := io.ReadAll(io.NewSectionReader(f, 0, 1<<30))
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "the data differs")
}

func copyFileRange(t *testing.T, dst, src *os.File, offset int64, length int) {
	for from := int64(0); from < int64(length); {
		n, err := unix.CopyFileRange(int(src.Fd()), &from, int(dst.Fd()), &offset, length, 0)
		require.NoError(t, err)
		require.Positive(t, n)
	}
}

func TestCopyFileRangeStaysOnTheServerThroughAReboot(t *testing.T) {
	s := siteWithout(t, nfs.Version42)
	data, old := bytes.Repeat([]byte("0123456"), 9<<20/7), bytes.Repeat([]byte("old"), 1<<18)
	src, dst := s.filled("src", data), s.filled("dst", old)
	requireData(t, dst, old)
	_, err := dst.WriteAt([]byte("unflushed"), 5000)
	require.NoError(t, err)
	s.Inject(harness.Reboot(), harness.Trigger{Procedure: "COPY", Skip: 1})
	reads := s.answered("READ")
	copyFileRange(t, dst, src, 100, len(data))
	assert.Equal(t, reads, s.answered("READ"))
	s.Server.Reboot()
	requireData(t, dst, slices.Concat(old[:100], data))
}

func TestHolesOnAMount(t *testing.T) {
	const page = 4096
	s := siteWithout(t, nfs.Version42)
	data := bytes.Repeat([]byte("x"), 3*page)
	f := s.filled("f", data)
	seek := func(offset int64, whence int) int64 {
		at, err := f.Seek(offset, whence)
		require.NoError(t, err)
		return at
	}
	requireData(t, f, data)
	require.NoError(t, unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, page, page))
	clear(data[page : 2*page])
	requireData(t, f, data)
	assert.EqualValues(t, page, seek(0, unix.SEEK_HOLE))
	assert.EqualValues(t, 2*page, seek(page, unix.SEEK_DATA))
	_, err := f.Seek(3*page, unix.SEEK_DATA)
	require.ErrorIs(t, err, syscall.ENXIO)

	require.NoError(t, unix.Fallocate(int(f.Fd()), 0, 0, 4*page))
	requireData(t, f, append(data, make([]byte, page)...))
	require.ErrorIs(t, unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, 5*page), syscall.ENOTSUP)

	mapping, err := unix.Mmap(int(f.Fd()), 0, 4*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.Munmap(mapping)) }()
	// A system call makes the page fault, which would hold up the Go runtime that has to serve it.
	_, err = s.open("f", os.O_RDONLY).ReadAt(mapping[page:page+1], 0)
	require.NoError(t, err)
	assert.EqualValues(t, page, seek(page, unix.SEEK_DATA), "after a write through a mapping")
}

func TestFailedFallocateLeavesTheFileUsable(t *testing.T) {
	s := siteWithout(t, nfs.Version42)
	f := s.filled("f", []byte("kept"))
	require.ErrorIs(t, unix.Fallocate(int(f.Fd()), 0, 0, 1<<40), syscall.ENOSPC)
	require.NoError(t, f.Sync())
	requireData(t, f, []byte("kept"))
}

func TestExtendedAttributesOnAMount(t *testing.T) {
	s := siteWithout(t, nfs.Version42)
	f, buf := s.filled("f", nil), make([]byte, 100)
	var before, after unix.Stat_t
	require.NoError(t, unix.Stat(f.Name(), &before))
	require.ErrorIs(t, unix.Setxattr(f.Name(), "user.a", nil, unix.XATTR_REPLACE), syscall.ENODATA)
	require.NoError(t, unix.Setxattr(f.Name(), "user.a", []byte("value"), unix.XATTR_CREATE))
	require.ErrorIs(t, unix.Setxattr(f.Name(), "user.a", nil, unix.XATTR_CREATE), syscall.EEXIST)
	require.NoError(t, unix.Stat(f.Name(), &after))
	assert.Greater(t, after.Ctim.Nano(), before.Ctim.Nano())
	n, err := unix.Getxattr(f.Name(), "user.a", buf)
	require.NoError(t, err)
	assert.Equal(t, "value", string(buf[:n]))
	_, err = unix.Getxattr(f.Name(), "user.a", buf[:2])
	require.ErrorIs(t, err, syscall.ERANGE)
	n, err = unix.Listxattr(f.Name(), buf)
	require.NoError(t, err)
	assert.Equal(t, "user.a\x00", string(buf[:n]))
	require.NoError(t, unix.Removexattr(f.Name(), "user.a"))
	require.ErrorIs(t, unix.Removexattr(f.Name(), "user.a"), syscall.ENODATA)

	gets := s.answered("GETXATTR")
	_, err = f.WriteString("the kernel asks for security.capability")
	require.NoError(t, err)
	_, err = unix.Getxattr(f.Name(), "security.capability", buf)
	require.ErrorIs(t, err, syscall.ENOTSUP)
	assert.Equal(t, gets, s.answered("GETXATTR"))
}

func TestPosixCasesThatNeedVersion42(t *testing.T) {
	for _, name := range []string{"Fallocate", "XAttr", "XAttrLarge"} {
		t.Run(name, func(t *testing.T) {
			defer func() { assert.False(t, t.Skipped(), "the case skipped itself") }()
			posixtest.All[name](t, siteWithout(t, nfs.Version42).dir)
		})
	}
}

func TestMountWithoutTheFeaturesFallsBack(t *testing.T) {
	all := strings.Fields("COPY SEEK ALLOCATE DEALLOCATE GETXATTR SETXATTR LISTXATTRS REMOVEXATTR")
	for version, asked := range map[nfs.Version]int{nfs.Version3: 0, nfs.Version41: 0, nfs.Version42: 1} {
		t.Run(string(version), func(t *testing.T) {
			s := siteWithout(t, version, all...)
			data := append(make([]byte, 8192), "end"...)
			src, dst := s.filled("src", data), s.filled("dst", nil)
			for range 2 {
				copyFileRange(t, dst, src, 0, len(data))
				requireData(t, dst, data)
				hole, err := dst.Seek(0, unix.SEEK_HOLE)
				require.NoError(t, err)
				assert.EqualValues(t, len(data), hole)
				require.ErrorIs(t, unix.Fallocate(int(dst.Fd()), 0, 0, 1), syscall.ENOTSUP)
				require.ErrorIs(t, unix.Setxattr(dst.Name(), "user.a", nil, 0), syscall.ENOTSUP)
				_, err = unix.Getxattr(dst.Name(), "user.a", nil)
				require.ErrorIs(t, err, syscall.ENOTSUP)
				size, err := unix.Listxattr(dst.Name(), nil)
				require.NoError(t, err)
				assert.Zero(t, size)
			}
			assert.Equal(t, [4]int{asked, asked, asked, 0}, [4]int{s.answered("COPY"), s.answered("SEEK"), s.answered("GETXATTR"), s.answered("LISTXATTRS")})
			require.NoError(t, dst.Close())
		})
	}
}

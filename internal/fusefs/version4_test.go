//go:build fuse && linux

package fusefs

import (
	"encoding/binary"
	"io"
	"os"
	"reflect"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// versionFor returns the version that a test's mounts speak, which the start of the test's name says.
func versionFor(t testing.TB) nfs.Version {
	switch {
	case strings.HasPrefix(t.Name(), "TestVersion41"):
		return nfs.Version41
	case strings.HasPrefix(t.Name(), "TestVersion4"):
		return nfs.Version42
	}
	return nfs.Version3
}

func TestVersion41PassesThePosixSuite(t *testing.T) { TestPosixSuite(t) }

// These tests neither count nor rewrite the calls of version 3.
func TestVersion4PassesTheCommonTests(t *testing.T) {
	runAll(t,
		TestPosixSuite,
		TestOpenSeesWhatAnotherMountClosed, TestNoacSeesEachChangeAtOnce, TestMissingNameEndsWhenItsDirectoryIsSeenToChange,
		TestCreateFindsWhatAnotherMountMade, TestAppendGoesAfterWhatAnotherMountAdded, TestUnflushedWritesShowInSizeTimeAndData,
		TestSharedMappingReachesTheServer, TestFullDiskIsReportedByFsyncAndClose, TestNothingCachedForOneUserServesAnother,
		TestOpenFileOutlivesItsName, TestDirectoryCanBeRemovedRightAfterItsFileIsClosed, TestChangedDirectoryDropsItsNames,
		TestInodeNumbersAreSharedByLinksAndOutliveTheMount, TestSpecialFilesKeepTheirTypeAndObeyTheUmask,
		TestOpensThatRaceAllSeeTheChange, TestOpensOfAGrowingFileReadAllThatWasClosed,
		TestTimeSetLastSurvivesWritesThroughAMapping, TestSendfileAfterOpenReachesTheNewEnd,
		TestModeOfASpecialFileKeepsOthersOut, TestSquashedRootGainsNothingFromCachedNames, TestWhatOnlyTheServerAllowsWorks,
		TestRefusalNeverComesFromTheCache, TestSquashedRootGainsNothingFromTheOwnersWork,
		TestUsersWhomOnlyTheServerAdmitsDoNotDisturbEachOther, TestOpenFollowsANameThatAnotherMountGaveToANewFile,
		TestOpenFollowsANameWhoseOldFileWasFoundInAnotherDirectory,
		TestRenamedFileOpensByItsDescriptor, TestReplacedLinkIsFollowedOnceItsAttributesExpire,
		TestEachOpenReportsAFullDiskOnce, TestCloseOfACopyDoesNotUseUpTheError, TestLaterOpenIsNotBlamedForAFailure,
		TestUnmountOfABusyMountFlushesAndTidies, TestSignalledAppendIsStoredOnce, TestDataOfAKilledWriterArrivesWithNothingLogged,
	)
}

// runAll runs tests under the name of t, and so with its version.
func runAll(t *testing.T, tests ...func(*testing.T)) {
	for _, test := range tests {
		_, name, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), ".Test")
		t.Run(name, test)
	}
}

// awaitCloses waits until the server holds no open. The kernel tells of a close in its own time.
func (s *site) awaitCloses() {
	s.t.Helper()
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		assert.Zero(t, s.Server.Stats().Opens)
	}, 10*time.Second, time.Millisecond)
}

// compounds returns how many calls do makes, with the closes that follow it.
func (s *site) compounds(do func()) int {
	s.awaitCloses()
	before := s.Server.Stats().Compounds
	do()
	s.awaitCloses()
	return int(s.Server.Stats().Compounds - before)
}

func TestVersion4OpenFileOutlivesRemovalByAnotherClient(t *testing.T) {
	s := newSite(t, cached())
	s.write("old", "text")
	s.awaitCloses()
	files := []*os.File{s.open("old", os.O_RDWR), s.open("new", os.O_RDWR|os.O_CREATE)}
	assert.Equal(t, len(files), s.Server.Stats().Opens)
	for _, name := range []string{"old", "new"} {
		require.NoError(t, s.Client().Remove(t.Context(), name))
	}
	for _, f := range files {
		_, err := f.WriteAt([]byte("longer"), 0)
		require.NoError(t, err)
		require.NoError(t, f.Truncate(4))
		data, err := io.ReadAll(f)
		require.NoError(t, err)
		assert.Equal(t, "long", string(data))
		_, err = os.Open(f.Name())
		assert.ErrorIs(t, err, syscall.ENOENT)
		require.NoError(t, f.Close())
	}
	s.awaitCloses()
}

// In its grace period a server takes writes and truncations only under an open that has been reclaimed.
func TestVersion4OpenCarriesWritesAfterAFailureAndTruncation(t *testing.T) {
	s := mountOn(t, newHarness(t, server.Config{MaxBytes: 64 << 10, FullGrace: true, Grace: 20 * time.Second}), cached())
	f := s.open("f", os.O_CREATE|os.O_RDWR)
	_, err := f.Write(make([]byte, 128<<10))
	require.NoError(t, err)
	require.ErrorIs(t, f.Sync(), syscall.ENOSPC)
	s.Server.Reboot()

	_, err = f.WriteAt([]byte("longer"), 0)
	require.NoError(t, err)
	require.NoError(t, f.Truncate(4))
	assert.Equal(t, "long", readAt(t, f, 0, 4))
	require.NoError(t, f.Close())
	s.awaitCloses()
	for _, op := range s.Client().Stats().Operations {
		assert.Zero(t, op.Jukeboxes, "%s had to wait", op.Name)
	}
}

func TestVersion4MakesNoNeedlessCall(t *testing.T) {
	s := mountOn(t, newHarness(t, server.Config{NoDelegations: true}), cached())
	assert.Equal(t, 4, s.compounds(func() { s.write("f", "text") }), "LOOKUP, OPEN, WRITE and CLOSE")
	assert.Equal(t, 3, s.compounds(func() { s.read("f") }), "OPEN, READ and CLOSE")
	assert.Equal(t, 2, s.compounds(func() { s.read("f") }), "OPEN and CLOSE")
	assert.Zero(t, s.compounds(func() { s.stat("f") }))
	for range 2 {
		assert.Equal(t, 4, s.compounds(func() { s.write("f", "text") }), "OPEN, SETATTR, WRITE and CLOSE")
	}
	time.Sleep(2 * serverTick)
	s.list(".")
	assert.Equal(t, 1, s.compounds(func() { assert.Equal(t, []string{"f"}, s.list(".")) }), "GETATTR")

	config := cached()
	config.NoCloseToOpen, config.LocalFlock, config.LocalFcntl = true, true, true
	nocto := mountOn(t, s.Harness, config)
	nocto.read("f")
	assert.Zero(t, s.compounds(func() { assert.Equal(t, "text", nocto.read("f")) }))
}

func TestVersion4SharedMountCachesNamesWhereNoACLForbids(t *testing.T) {
	s := newSite(t, sharedByAll())
	require.NoError(t, os.Mkdir(s.path("d"), 0o755))
	s.write("d/f", "text")
	s.stat("d/f")
	assert.Zero(t, s.compounds(func() { s.stat("d/f") }))
}

func TestVersion4OpenSeesAChangeThatOwnChmodHid(t *testing.T) {
	a, b := twoMounts(t, cached())
	a.write("f", "first")
	reader, writer := b.open("f", os.O_RDONLY), b.open("f", os.O_WRONLY)
	require.Equal(t, "first", readAt(t, reader, 0, 5))
	a.writeAt("f", "other", 0)
	require.NoError(t, writer.Chmod(0o600))
	require.Equal(t, "first", readAt(t, reader, 0, 5), "the change was not hidden")
	assert.Equal(t, "other", b.read("f"))
}

func TestVersion4ListsDotsAndHasNoPOSIXACLs(t *testing.T) {
	s := newSite(t, cached())
	assert.Equal(t, ".\n..\n", s.as(0, nil, "mkdir d && ls -a d"))
	_, err := unix.Getxattr(s.path("d"), accessACLName, nil)
	assert.ErrorIs(t, err, syscall.ENOTSUP)
}

func TestVersion4KeepsFileSystemsApart(t *testing.T) {
	h := newHarness(t, server.Config{})
	client, err := nfs.NewClient(t.Context(), h.Transport(), nfs.Handle{}, nfs.Config{Version: nfs.Version42})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	s := mountClient(t, h, client, cached())
	top, export := s.stat("."), s.stat(server.Export)
	assert.NotEqual(t, top.Ino, export.Ino)
	buf := make([]byte, 4096)
	_, err = unix.Getdents(int(s.open(server.Export, os.O_RDONLY).Fd()), buf)
	require.NoError(t, err)
	assert.Equal(t, export.Ino, binary.NativeEndian.Uint64(buf), "the entry for . has the number that stat gives")
}

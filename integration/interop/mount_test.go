//go:build interop

package interop

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
)

func mountLinux(t *testing.T, linux *lab.Lab, dir string, s setup) *fixture.MountPoint {
	m := fixture.MountFUSE(t, linux.Source(dir), s.String())
	stats := m.Stats()
	require.Equal(t, s.version, stats.Version)
	require.Equal(t, s.mode, stats.Transport.Mode)
	return m
}

func TestTarUnpacksOnAMount(t *testing.T) {
	tree, archive := fixture.SourceTree(t, "container"), filepath.Join(t.TempDir(), "tree.tar")
	require.NoError(t, os.WriteFile(filepath.Join(tree, "noise"), fixture.Data(0, 2*fixture.MiB+3), 0o444))
	want := fixture.Sums(t, tree)
	want["hard"] = want["noise"]
	require.NoError(t, errors.Join(os.Link(tree+"/noise", tree+"/hard"), os.Symlink("list/list.go", tree+"/soft")))
	fixture.Output(t, "tar", "-C", tree, "-cf", archive, ".")
	forEachSetup(t, mainVersions, func(t *testing.T, linux *lab.Lab, dir string, s setup) {
		first := mountLinux(t, linux, dir, s)
		const compare = `diff -r --no-dereference "$2" . >&2; tar --compare -f "$1" >&2`
		first.Shell(`tar -xf "$1"; `+compare, archive, tree)
		mountLinux(t, linux, dir, s).Shell(compare, archive, tree) // Nothing can come from a cache.
		assert.Equal(t, want, linux.Sums(dir))
	})
}

func TestGitWorksOnAMount(t *testing.T) {
	t.Setenv("GIT_CONFIG_GLOBAL", fixture.TempFile(t, "config", []byte("[user]\nname = Test\nemail = test@example.org\n")))
	origin := fixture.SourceTree(t, "container")
	fixture.Output(t, "sh", "-ec", `cd "$0"; git init -q; git add .; git commit -qm first`, origin)
	forEachSetup(t, mainVersions, func(t *testing.T, linux *lab.Lab, dir string, s setup) {
		mountLinux(t, linux, dir, s).Shell(`git clone -q "$1" clone; cd clone
			echo more >>list/list.go; git mv heap pile; git commit -qam second; git gc -q; git fsck --full --strict`, origin)
		assert.Equal(t, "second\nfirst\n", mountLinux(t, linux, dir, s).Shell(
			"cd clone; git fsck --full --strict; git status --porcelain; git log --format=%s"))
		assert.NotEmpty(t, linux.Run("ls "+dir+"/clone/.git/objects/pack/*.pack"))
	})
}

func TestFioVerifiesRandomUnalignedWritesOnAMount(t *testing.T) {
	const fio = `fio --rw=randwrite --size=1m --bsrange=513-70001 --bs_unaligned --randseed=1 \
		--verify=crc32c --verify_fatal=1 --verify_state_save=0 --fallocate=none "$@" \
		--name=buffered --name=direct --direct=1 --name=synced --fsync=5 >&2`
	forEachSetup(t, mainVersions, func(t *testing.T, linux *lab.Lab, dir string, s setup) {
		// Or fio would make anew, in the second run, a file that ends short of its size.
		mountLinux(t, linux, dir, s).Shell("truncate -s 1m buffered.0.0 direct.0.0 synced.0.0; " + fio)
		second := mountLinux(t, linux, dir, s)
		second.Shell(fio, "--verify_only")
		assert.NotZero(t, second.Stats().Transport.WriteChunks, "nothing was read back")
		assert.Equal(t, linux.Sums(dir), fixture.Sums(t, second.Dir))
	})
}

func TestTwoMountsSeeEachOthersFilesAfterClose(t *testing.T) {
	linux := lab.Open(t)
	for _, version := range mainVersions {
		dir := linux.TempDir(lab.Mem)
		takeTurns(t, mountLinux(t, linux, dir, setup{version, reg.FRMR}), mountLinux(t, linux, dir, setup{version, reg.Register}))
	}
}

func takeTurns(t *testing.T, writer, reader *fixture.MountPoint) {
	for i, size := range []int{5, 8193, 8193, fixture.MiB + 1, 3, 0, 4096} {
		data := fixture.Data(i, size)
		for _, name := range []string{"rewritten", strconv.Itoa(i)} {
			require.NoError(t, os.WriteFile(writer.Path(name), data, 0o644))
			got, err := os.ReadFile(reader.Path(name))
			require.NoError(t, err)
			require.Equal(t, fixture.Sum(data), fixture.Sum(got), "%s in round %d", name, i)
		}
		writer, reader = reader, writer
	}
}

func TestPastedOptionsMountLinux(t *testing.T) {
	linux := lab.Open(t)
	dir := linux.TempDir(lab.Mem)
	for _, pasted := range []string{
		"async,vers=3,rsize=1048576,wsize=1048576,rdma,port=20049", "rw,intr,hard,nolock,rdma,port=20049,vers=3",
	} {
		require.NoError(t, os.WriteFile(fixture.MountFUSE(t, linux.Source(dir), pasted).Path("file"), []byte(pasted), 0o644))
		assert.Equal(t, pasted, linux.Run("cat "+dir+"/file"))
	}
}

func TestMountOfASecureExportNeedsAReservedPort(t *testing.T) {
	linux := lab.Open(t)
	source := linux.Source(linux.TempDir(lab.Secure))
	assert.Contains(t, fixture.Refusal(t, fixture.NewMountPoint(t).Args(source, "noresvport")...), "insecure")
	assert.Equal(t, "65534\n", fixture.MountFUSE(t, source, "resvport").Shell("touch file; stat -c %u file"))
}

// It runs in the guest, whose /dev/fuse and fusermount3 the test may set up as a distribution does.
func TestUserMountsThroughFusermount(t *testing.T) {
	linux := lab.Open(t)
	dir, command := linux.TempDir(lab.Mem), linux.Install([]string{"CGO_ENABLED=0"}, "build", "./cmd/nfsrdma-mount")
	home := linux.TempDir("/tmp")
	linux.Run("chmod 666 /dev/fuse && chmod u+s /bin/fusermount3")
	asNobody := func(script string) string { return "su nobody -c 'set -e; cd " + home + "; " + script + "'" }
	mount := command + " 127.0.0.1:" + dir + " mnt -o proto=tcp,logfile=log"
	t.Cleanup(func() { linux.Run("umount -l " + home + "/mnt || true") })

	linux.Run(asNobody("mkdir mnt; " + mount + "; echo data >mnt/file"))
	assert.Equal(t, "65534", linux.Run("stat -c %u "+dir+"/file"))
	assert.Contains(t, linux.Run(asNobody(command+" stats mnt")), "WRITE")
	assert.Contains(t, linux.Run(command+" stats "+home+"/mnt"), "WRITE", "root may read them too")
	linux.Run(asNobody("fusermount3 -u mnt"))
	assert.Regexp(t, `(?s)user_allow_other.*\nstatus 32$`, linux.Run(asNobody(mount+",allow_other")+"; echo status $?"))
}

// One file is synced before the cut. Another is open across it, with data that the server has not committed.
func TestWriterOnAMountCarriesOnThroughAPowerCut(t *testing.T) {
	const third = 2*fixture.MiB + 1
	data := fixture.Data(0, 3*third)
	for _, s := range append(setups([]nfs.Version{nfs.Version3}), setup{nfs.Version42, reg.FRMR}) {
		t.Run(s.name(), func(t *testing.T) {
			linux := lab.Open(t)
			dir := linux.TempDir(lab.Disk)
			linux.Run("sync; touch /tmp/before-the-cut")
			link, throughLink := startRelay(t, linux, lab.RDMAPort, relay.Config{})
			m := fixture.MountFUSE(t, linux.Source(dir), fmt.Sprintf("%v,%s", s, throughLink))

			// The writer is a process of its own. Each child of a test that held the file would flush it, on exec.
			writer := exec.CommandContext(fixture.Context(t), "dd", "of="+m.Path("file"), "bs=64k", "conv=fsync")
			source, err := writer.StdinPipe()
			require.NoError(t, err)
			defer source.Close()
			require.NoError(t, writer.Start())
			feed := func(part []byte) {
				_, err := source.Write(part)
				assert.NoError(t, err, "the writer stopped")
			}
			acknowledged := fixture.TempFile(t, "file", data[:third])
			m.Shell(`dd if="$1" of=synced bs=64k conv=fsync`, acknowledged)
			feed(data[:2*third])
			linux.Run("for i in $(seq 60); do find " + dir + "/file -size +1024k | grep . && exit; sleep 1; done; exit 1")

			require.NoError(t, link.Set(relay.Refusing))
			linux.Crash()
			linux.Run("test ! -e /tmp/before-the-cut")
			survived := linux.Sums(dir) // The mount cannot have resent anything yet.
			assert.Equal(t, fixture.Sum(data[:third]), survived["synced"])
			fed := make(chan struct{})
			go func() {
				defer close(fed)
				feed(data[2*third:])
			}()
			require.NoError(t, link.Set(relay.Working))
			<-fed
			require.NoError(t, errors.Join(source.Close(), writer.Wait()))
			assert.Equal(t, fixture.Sum(data), linux.Sums(dir)["file"])
			assert.NotZero(t, m.Stats().Transport.Reconnects)
			m.Unmount()
		})
	}
}

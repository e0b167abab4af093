//go:build interop && linux

package interop

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/likeos"
	"github.com/nfsrdma/nfsrdma/integration/internal/locker"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// TestGanesha is one test so that the server is started once.
func TestGanesha(t *testing.T) {
	lab.Open(t).UseGanesha()
	run := func(name string, f func(t *testing.T, linux *lab.Lab, dir string)) {
		t.Run(name, func(t *testing.T) {
			linux := lab.Open(t)
			f(t, linux, linux.TempDir(lab.Disk))
		})
	}
	run("Version 4 is found unasked", func(t *testing.T, linux *lab.Lab, dir string) {
		// The guest's MOUNT service still answers, so it is NFS that refuses version 3.
		assert.Equal(t, nfs.Version42, fixture.Mount(t, linux.Source(dir), fixture.Options(t, "proto=tcp,port="+lab.TCPPort)).Version())
	})
	for _, options := range []string{"proto=tcp,vers=4.1", "proto=tcp,vers=4.2"} {
		run("OddSizes/"+options, func(t *testing.T, linux *lab.Lab, dir string) {
			want := fixture.RoundTripSizes(t, fixture.Mount(t, linux.Source(dir), fixture.Options(t, options)), fixture.OddSizes)
			assert.Equal(t, want, linux.Sums(dir))
		})
		run("Copy/"+options, func(t *testing.T, linux *lab.Lab, dir string) {
			want := fixture.CopyBothWays(t, fixture.SourceTree(t, "text"), linux.Source(dir), "-o", options)
			assert.Equal(t, want, linux.Sums(dir))
		})
	}
	run("Locks", func(t *testing.T, linux *lab.Lab, dir string) {
		const options = "proto=tcp,vers=4.2"
		linux.Run("cd " + dir + " && touch library")
		program, kernel := buildLocker(t, linux), linux.MountByKernel(dir)
		theirs, client := program.inGuest(t, linux), fixture.Mount(t, linux.Source(dir), fixture.Options(t, options))
		checkConflicts(t, openInLibrary(t, client, "library"), openIn(t, theirs, kernel+"/library", locker.Fcntl), true)
	})
	run("LikeOS", func(t *testing.T, linux *lab.Lab, dir string) {
		likeos.Check(t, fixture.Mount(t, linux.Source(dir), fixture.Options(t, "proto=tcp,vers=4.2")), 10)
	})
}

//go:build interop && linux

package interop

import (
	"testing"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/internal/fusefs/fusetest"
)

func TestPosixSuitePassesOnAMountOfLinux(t *testing.T) {
	forEachSetup(t, mainVersions, func(t *testing.T, linux *lab.Lab, dir string, s setup) {
		fusetest.Posix(t, fixture.MountFUSE(t, linux.Source(dir), s.String()).Path("."), s.version)
	})
}

//go:build interop && linux

package interop

import (
	"testing"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/likeos"
)

func TestRandomOperationsOnLinuxGoAsInPackageOS(t *testing.T) {
	linux := lab.Open(t)
	likeos.Check(t, fixture.Mount(t, linux.Source(linux.TempDir(lab.Mem)), nfsrdma.Options{}), 30)
}

func TestRandomOperationsOnVersion4GoAsInPackageOS(t *testing.T) {
	forEachSetup(t, only42, func(t *testing.T, linux *lab.Lab, dir string, s setup) {
		likeos.Check(t, fixture.Mount(t, linux.Source(dir), s.options()), 15)
	})
}

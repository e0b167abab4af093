//go:build interop

package interop

import (
	"fmt"
	"testing"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// A setup is a version of NFS in one registration mode.
type setup struct {
	version nfs.Version
	mode    reg.Mode
}

// String returns mount options.
func (s setup) String() string { return fmt.Sprintf("vers=%s,memreg=%v", s.version, s.mode) }

// name has no comma, because a test's name becomes part of the path in logfile=.
func (s setup) name() string { return fmt.Sprintf("v%s-%v", s.version, s.mode) }

func (s setup) options() nfsrdma.Options { return nfsrdma.Options{Version: s.version, MemReg: s.mode} }

// The lists of versions that tests run with. Version 4.1 differs so little from 4.2 that only the copies use it.
var (
	allVersions  = []nfs.Version{nfs.Version3, nfs.Version41, nfs.Version42}
	mainVersions = []nfs.Version{nfs.Version3, nfs.Version42}
	only42       = []nfs.Version{nfs.Version42}
)

func setups(versions []nfs.Version) (all []setup) {
	for _, version := range versions {
		for _, mode := range fixture.Modes {
			all = append(all, setup{version, mode})
		}
	}
	return all
}

// forEachSetup is forEachMode for each of some versions.
func forEachSetup(t *testing.T, versions []nfs.Version, f func(t *testing.T, linux *lab.Lab, dir string, s setup)) {
	for _, s := range setups(versions) {
		t.Run(s.name(), func(t *testing.T) {
			linux := lab.Open(t)
			f(t, linux, linux.TempDir(lab.Mem), s)
		})
	}
}

// forEachMode runs f in both registration modes, each time with a new directory on the Linux server.
func forEachMode(t *testing.T, f func(t *testing.T, linux *lab.Lab, dir string, mode reg.Mode)) {
	for _, mode := range fixture.Modes {
		t.Run(mode.String(), func(t *testing.T) {
			linux := lab.Open(t)
			f(t, linux, linux.TempDir(lab.Mem), mode)
		})
	}
}

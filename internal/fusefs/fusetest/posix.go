//go:build linux

package fusetest

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// leftOut gives the reason for each case that is left out.
var leftOut = map[string]string{
	"FallocateKeepSize": "ALLOCATE always grows the file",
	// go-fuse leaves it out of its own run on a local disk, too.
	"FcntlFlockLocksFile": "it wants a process's fcntl locks to conflict with each other, which POSIX and NFS rule out",
	"Tmpfile":             "CREATE needs a name, so there is no O_TMPFILE",
}

// needs42 lists the cases that need operations of version 4.2.
var needs42 = []string{"Fallocate", "XAttr", "XAttrLarge"}

// Posix runs each case that the mount's version can pass, in a new directory below dir. A case that skips itself fails.
func Posix(t *testing.T, dir string, version nfs.Version) {
	for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
		if version != nfs.Version42 && slices.Contains(needs42, name) {
			t.Logf("%s is left out: it needs version 4.2", name)
			continue
		}
		if reason, out := leftOut[name]; out {
			t.Logf("%s is left out: %s", name, reason)
			continue
		}
		t.Run(name, func(t *testing.T) {
			defer func() { assert.False(t, t.Skipped(), "the case skipped itself") }()
			own := filepath.Join(dir, name)
			require.NoError(t, os.Mkdir(own, 0o755))
			posixtest.All[name](t, own)
		})
	}
}

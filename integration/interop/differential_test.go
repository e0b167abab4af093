//go:build interop

package interop

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
)

var (
	judged    = flag.String("command", "", "the absolute path of a static nfsrdma-mount to judge, in place of this one")
	versions  = flag.String("vers", "3,4.2", "the NFS versions that TestDifferential mounts with, in turn")
	scenario  = flag.String("scenario", "", "run only the scenarios that match this regular expression")
	seeds     = flag.Int("seeds", 8, "how many generated scenarios TestDifferential runs")
	firstSeed = flag.Int("first-seed", 1, "the seed of the first")
)

// seedsPerRun keeps each command in the guest well within LAB_TIMEOUT.
const seedsPerRun = 40

// TestDifferential runs the tests of package differential in the guest.
func TestDifferential(t *testing.T) {
	linux := lab.Open(t)
	static := []string{"CGO_ENABLED=0"}
	suite := linux.Install(static, "test", "-c", "-tags", "guest", "./integration/differential")
	var command string
	if *judged == "" {
		command = linux.Install(static, "build", "./cmd/nfsrdma-mount")
	} else {
		program, err := os.ReadFile(*judged)
		require.NoError(t, err)
		host, guest := linux.Share()
		require.NoError(t, os.WriteFile(filepath.Join(host, "program"), program, 0o755))
		command = guest + "/program"
	}
	// Programs start much faster from the guest's memory than from the share.
	dir := linux.TempDir("/tmp")
	linux.Run(fmt.Sprintf("cp %s %s/suite && cp %s %[2]s/nfsrdma-mount", suite, dir, command))

	run := func(t *testing.T, flags string) {
		for version := range strings.SplitSeq(*versions, ",") {
			t.Run(version, func(t *testing.T) {
				out := lab.Open(t).Run(fmt.Sprintf("%s/suite -test.v -command %[1]s/nfsrdma-mount -vers %s %s >%[1]s/log 2>&1; "+
					"status=$?; grep -v '^=== ' %[1]s/log; exit $status", dir, version, flags))
				t.Log(out)
				assert.Contains(t, out, "--- PASS")
			})
		}
	}
	t.Run("Scenarios", func(t *testing.T) {
		run(t, fmt.Sprintf("-test.run '%s' -test.skip 'TestSeeds|TestManual'", *scenario))
	})
	t.Run("Seeds", func(t *testing.T) {
		for done := 0; done < *seeds; done += seedsPerRun {
			first, count := *firstSeed+done, min(seedsPerRun, *seeds-done)
			t.Run(fmt.Sprint("From", first), func(t *testing.T) {
				run(t, fmt.Sprintf("-test.run TestSeeds -first-seed %d -seeds %d", first, count))
			})
		}
	})
	linux.CheckKernel()
}

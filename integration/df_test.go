//go:build fuse

package integration

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
)

// GNU's df reads the same server through a mount.
func TestDfAgreesWithGNU(t *testing.T) {
	needGNU(t, "df")
	served := fixture.Serve(t, "--size", "50M")
	client := fixture.Mount(t, served.Source, fixture.Options(t, served.Options()))
	require.NoError(t, client.WriteFile(t.Context(), "file", nil, 0o644))
	empty, err := client.StatFS(t.Context(), ".")
	require.NoError(t, err)
	const blockSize = 4096 // A mount reports whole blocks, so the free space is made a multiple of them.
	require.NoError(t, client.WriteFile(t.Context(), "file", fixture.Data(0, int(3*fixture.MiB+empty.FreeBytes%blockSize)), 0o644))

	lastColumn := regexp.MustCompile(`% .*`)
	for _, version := range coreutilsVersions {
		options := served.Options("vers=" + version)
		m := fixture.MountFUSE(t, served.Source, options)
		for gnuFlag, flag := range map[string]string{"-k": "--", "-h": "-h"} {
			want := fixture.Output(t, "env", "LC_ALL=C", "df", gnuFlag, m.Dir)
			got := fixture.Output(t, fixture.Command(t), "df", "-o", options, flag, served.Source)
			assert.Equal(t, lastColumn.ReplaceAllString(want, "%"), got)
		}
	}
}

//go:build interop

package interop

import (
	"io"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/nfs"
)

func TestLinuxCopiesPunchesHolesAndKeepsAttributes(t *testing.T) {
	const hole = 1 << 20
	linux, ctx := lab.Open(t), fixture.Context(t)
	// The largest value of an extended attribute that each file system is known to take.
	for export, valueSize := range map[string]int{lab.Mem: 64 << 10, lab.Disk: 3000} {
		dir, data := linux.TempDir(export), fixture.Data(1, 9<<20+5) // Linux copies 4 MiB at a time.
		client := fixture.Mount(t, linux.Source(dir), nfsrdma.Options{Version: nfs.Version42})
		require.NoError(t, client.WriteFile(ctx, "src", data, 0o644))
		src, err := client.Open(ctx, "src")
		require.NoError(t, err)
		dst, err := client.Create(ctx, "dst")
		require.NoError(t, err)
		_, err = io.Copy(dst, src)
		require.NoError(t, err)
		for _, op := range client.Stats().Operations {
			if want, counted := map[string]int{"COPY": 3, "READ": 0}[op.Name]; counted {
				assert.EqualValues(t, want, op.Calls, op.Name)
			}
		}

		require.NoError(t, dst.PunchHole(hole, hole))
		at, err := dst.Seek(0, nfs.SeekHole)
		require.NoError(t, err)
		assert.EqualValues(t, hole, at)
		at, err = dst.Seek(at, nfs.SeekData)
		require.NoError(t, err)
		assert.EqualValues(t, 2*hole, at)
		_, err = dst.Seek(int64(len(data)), nfs.SeekData)
		require.ErrorIs(t, err, syscall.ENXIO)
		require.NoError(t, dst.Allocate(int64(len(data)), hole))
		require.NoError(t, dst.Close())
		require.NoError(t, src.Close())

		value := data[:valueSize]
		require.NoError(t, client.Setxattr(ctx, "dst", "user.a", value, nfs.XattrCreate))
		require.ErrorIs(t, client.Setxattr(ctx, "dst", "user.a", nil, nfs.XattrCreate), syscall.EEXIST)
		got, err := client.Getxattr(ctx, "dst", "user.a")
		require.NoError(t, err)
		assert.Equal(t, fixture.Sum(value), fixture.Sum(got))
		names, err := client.Listxattr(ctx, "dst")
		require.NoError(t, err)
		assert.Equal(t, []string{"user.a"}, names)
		require.NoError(t, client.Removexattr(ctx, "dst", "user.a"))
		require.ErrorIs(t, client.Setxattr(ctx, "dst", "user.a", nil, nfs.XattrReplace), syscall.ENODATA)

		fixture.Output(t, fixture.Command(t), "cp", "-o", "vers=4.2", linux.Source(dir+"/src"), linux.Source(dir+"/cp"))
		zeros := make([]byte, hole)
		assert.Equal(t, map[string]string{
			"src": fixture.Sum(data), "cp": fixture.Sum(data),
			"dst": fixture.Sum(slices.Concat(data[:hole], zeros, data[2*hole:], zeros)),
		}, linux.Sums(dir))
	}
}

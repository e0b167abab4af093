package fileops

import (
	"bytes"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/harness"
)

func TestHolesAreKeptInEveryDirection(t *testing.T) {
	const mib = 1 << 20
	layouts := map[string]struct {
		size int64
		data []int64
	}{
		"only a hole":        {3 * mib, nil},
		"hole at each end":   {5*mib + 1, []int64{2 * mib}},
		"data at each end":   {4*mib + 4, []int64{0, 4 * mib}},
		"small, hole at end": {smallFile - 1, []int64{0}},
	}
	inBothVersions(t, func(t *testing.T, h *harness.Harness) {
		inFiles(t)
		for name, layout := range layouts {
			f, err := os.Create("src")
			require.NoError(t, err)
			require.NoError(t, f.Truncate(layout.size))
			for _, offset := range layout.data {
				_, err = f.WriteAt([]byte("data"), offset)
				require.NoError(t, err)
			}
			require.NoError(t, f.Close())

			stops := []Path{Local("src"), onServer(h, "first"), onServer(h, "second"), Local("back"), Local("last")}
			for i, dst := range stops[1:] {
				require.NoError(t, copyTo(t.Context(), Copier{Verify: true}, stops[i], dst))
				made, err := dst.stat(t.Context(), false)
				require.NoError(t, err)
				assert.Less(t, made.inode().used, layout.size/4, "%s: %s", name, dst.Label)
			}
			assert.True(t, bytes.Equal([]byte(content(t, "src")), []byte(content(t, "last"))), name)
		}
	})
}

// A growingFile gets more data just before its end is first asked for.
type growingFile struct {
	*os.File
	more string
}

func (f *growingFile) Seek(offset int64, whence int) (int64, error) {
	if whence == io.SeekEnd {
		if _, err := f.WriteString(f.more); err != nil {
			return 0, err
		}
		f.more = ""
	}
	return f.File.Seek(offset, whence)
}

func TestDataAppendedToASparseSourceDoesNotBecomeAHole(t *testing.T) {
	inFiles(t, "src")
	src, err := os.OpenFile("src", os.O_RDWR|os.O_APPEND, 0)
	require.NoError(t, err)
	defer src.Close()
	dst, err := os.Create("dst")
	require.NoError(t, err)
	defer dst.Close()
	c := Copier{state: &state{}}
	require.NoError(t, c.transferSparse(dst, &growingFile{src, " and more"}))
	assert.Equal(t, "src and more", content(t, "dst"))
}

package nfs_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/harness"
)

func TestScatteredReadsStartNoReadAhead(t *testing.T) {
	const size = 64 << 10
	h := harness.New(t, harness.Config{Parallel: true})
	client := h.Client()
	require.NoError(t, client.WriteFile(t.Context(), "f", make([]byte, 64*size), 0o644))
	f, err := client.OpenFile(t.Context(), "f", os.O_RDONLY, 0)
	require.NoError(t, err)
	defer f.Close()
	f.EnableReadAhead()
	blocks := []int64{9, 2, 14, 6, 22, 11, 30, 18}
	for _, block := range blocks {
		_, err := f.ReadAt(make([]byte, size), block*size)
		require.NoError(t, err)
	}
	assert.EqualValues(t, len(blocks), h.Server.Stats().NFS["READ"])
}

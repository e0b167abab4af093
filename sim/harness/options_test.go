package harness_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

func TestClientTakesTheOptionsAsMountDoes(t *testing.T) {
	h := harness.New(t, harness.Config{Options: nfsrdma.Options{Sync: true, WriteSize: 100, UID: new(uint32(7))}})
	_, writeSize := h.Client().Sizes()
	assert.Equal(t, 4096, writeSize)
	f, err := h.Client().Create(t.Context(), "f")
	require.NoError(t, err)
	defer f.Close()
	_, err = f.WriteString("text")
	require.NoError(t, err)
	assert.EqualValues(t, 1, h.Server.Stats().NFS["WRITE"], "under Sync the data has been sent")
	info, err := f.Stat()
	require.NoError(t, err)
	assert.EqualValues(t, 7, info.Sys().(*nfs.Attr).UID)
}

package xprt_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func TestRegisterStagesOnlyWhatCannotBePinned(t *testing.T) {
	const bulk = 100001
	for _, personality := range []server.Personality{server.Linux, server.RFC5666, server.WritesPad} {
		config := configOf(reg.Register, harness.InProcess)
		config.Server.Personality = personality
		h, transport := start(t, config)
		call := newEcho(0, bulk, 0)
		h.Device.RefusePinning(call.guarded)
		h.Device.RefusePinning(call.Payload) // The server only reads this, which is allowed.
		require.NoError(t, repeat(t.Context(), transport, call, 2))
		assert.EqualValues(t, 2*bulk, h.Stats().CopiedBytes, personality)

		require.NoError(t, newEcho(0, bulk, 0).do(t.Context(), transport))
		assert.EqualValues(t, 2*bulk, h.Stats().CopiedBytes, personality)

		long := newEcho(bulk, 0, 0)
		h.Device.RefusePinning(long.Reply)
		require.NoError(t, long.do(t.Context(), transport))
	}
}

func TestShortReadIntoAFileMappingLeavesTheRestAlone(t *testing.T) {
	for _, mode := range modes {
		config := configOf(mode, harness.InProcess)
		config.Profile = hca.MLX5()
		h, data := harness.New(t, config), random(70000)
		put(t, h.Client(), data)
		file, err := h.Client().Open(t.Context(), "file")
		require.NoError(t, err)
		mapping := bytes.Repeat([]byte{0xee}, 100000)
		h.Device.RefusePinning(mapping)

		before := h.Stats().CopiedBytes
		n, err := file.ReadAt(mapping, 0)
		require.ErrorIs(t, err, io.EOF)
		assert.True(t, bytes.Equal(data, mapping[:n]), mode)
		assert.Equal(t, len(mapping)-n, bytes.Count(mapping[n:], []byte{0xee}), mode)
		assert.EqualValues(t, len(data), h.Stats().CopiedBytes-before, mode)
		require.NoError(t, file.Close())
	}
}

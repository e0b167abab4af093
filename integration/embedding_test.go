package integration

import (
	"io/fs"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// These tests hold the library to what docs/embedding.md says of it.

func TestRefusalMatchesErrorsIsButNotOSIsNotExist(t *testing.T) {
	_, err := harness.New(t, harness.Config{Parallel: true}).Client().Stat(t.Context(), "missing")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.False(t, os.IsNotExist(err))
	assert.Regexp(t, "os.IsNotExist", repositoryText(t, "docs/embedding.md"))
}

func TestRetransDoesNotCountLostConnections(t *testing.T) {
	h := harness.New(t, harness.Config{Parallel: true, Options: nfsrdma.Options{Soft: true, Retransmits: new(0)}})
	handles := h.Client().Handles()
	h.Inject(harness.CutBeforeReply(), harness.Trigger{Procedure: "GETATTR", Times: 3})
	before := h.Server.Stats().NFS["GETATTR"]
	_, err := handles.Getattr(t.Context(), handles.Root())
	require.NoError(t, err)
	assert.Equal(t, before+4, h.Server.Stats().NFS["GETATTR"])
	assert.Regexp(t, "soft,retrans=0", repositoryText(t, "docs/embedding.md"))
}

func TestClientCloseFlushesForLongerThanTimeo(t *testing.T) {
	const size, writes, timeo = 4096, 20, 200 * time.Millisecond
	h := harness.New(t, harness.Config{
		Parallel: true, Options: nfsrdma.Options{Timeout: timeo, WriteSize: size, Credits: 1},
	})
	address, err := h.Server.ListenTCP(anyLoopbackPort)
	require.NoError(t, err)
	options := h.Options()
	options.MountPort = int(netip.MustParseAddrPort(address).Port())
	client, err := nfsrdma.Mount(t.Context(), "127.0.0.1:/export", options)
	require.NoError(t, err)
	defer client.Close()

	// With one credit the WRITEs take turns, and together take twice timeo.
	h.Inject(harness.DelayCall(2*timeo/writes), harness.Trigger{Procedure: "WRITE", Times: writes})
	f, err := client.Create(t.Context(), "f")
	require.NoError(t, err)
	_, err = f.Write(make([]byte, writes*size))
	require.NoError(t, err)
	require.NoError(t, client.Close())
	h.Server.Reboot()
	info, err := h.Client().Stat(t.Context(), "f")
	require.NoError(t, err)
	assert.EqualValues(t, writes*size, info.Size())
}

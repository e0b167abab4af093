package svcrdma

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
)

func TestSingleReadAsksTheAdapterForOneReadAtATime(t *testing.T) {
	device := hca.New(hca.Config{Fabric: hca.NewFabric()})
	for single, want := range map[bool]int{false: 16, true: 1} {
		c := &conn{Config: Config{Device: device, Credits: 1, Inline: 1024, Quirks: Quirks{SingleRead: single}}}
		assert.Equal(t, want, c.negotiate(verbs.Peer{InboundReads: 16}).OutboundReads)
	}
	require.NoError(t, device.Close())
}

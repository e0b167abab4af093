package server_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

func TestABurstOfImmediateCallsNeverOverflowsAShortSendQueue(t *testing.T) {
	for _, depth := range []int{1, 2, 5, 256} {
		profile := hca.BothModes()
		profile.MaxSendDepth = depth
		t.Run(fmt.Sprint(depth), func(t *testing.T) {
			onBothLinks(t, rdmaSetup{profile: profile}, func(t *testing.T, c *rdmaClient) {
				for range 10 { // Enough to go round the send buffers.
					nullBurst(t, c)
				}
			})
		})
	}
}

// nullBurst spends every credit in one post, on calls that the completion handler may answer itself.
func nullBurst(t *testing.T, c *rdmaClient) {
	var sends []verbs.SendRequest
	var called, answered []uint32
	for xid := range uint32(server.DefaultCredits) {
		call := rpc.AppendCall(nil, rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version}, rpc.Credential{})
		xdr.AppendUint32(call[:0], xid)
		header, err := (&rpcrdma.Header{XID: xid, Credits: 1}).Append(nil)
		require.NoError(t, err)
		sends = append(sends, verbs.SendRequest{Op: verbs.OpSend, Signaled: true, Local: c.register(append(header, call...), 0).Local()})
		called = append(called, xid)
	}
	require.NoError(t, c.qp.PostSend(sends))
	for range called {
		reply := c.next()
		require.Empty(t, results(t, reply.inline))
		answered = append(answered, reply.XID)
	}
	require.ElementsMatch(t, called, answered)
}

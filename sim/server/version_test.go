package server_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// exchangeID returns the status of an EXCHANGE_ID, and the server's owner.
func (c *tcpClient) exchangeID(minor uint32) (nfs4.Status, string) {
	out := nfs4.Coder{Out: words(0, minor, 1, uint32(nfs4.OpExchangeID))}
	(&nfs4.ExchangeIDArgs{Owner: []byte("test")}).Code(&out)
	compound := rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version, Number: nfs4.ProcCompound}
	d := xdr.NewDecoder(results(c.t, c.call(callMessage(compound, out.Out))))
	var header nfs4.CompoundRes
	var r nfs4.ExchangeIDRes
	if header.Code(&nfs4.Coder{In: &d}); header.Status == nfs4.OK {
		d.Uint64() // The operation and its status.
		r.Code(&nfs4.Coder{In: &d})
	}
	require.NoError(c.t, d.Err())
	return header.Status, string(r.MajorID)
}

func TestOnlyTheConfiguredVersionsAreServed(t *testing.T) {
	refusal := func(c *tcpClient, program, version uint32) error {
		_, err := rpc.ParseReply(c.call(callMessage(rpc.Procedure{Program: program, Version: version}, nil)))
		return err
	}
	c := dialTCP(t, newServer(t, server.Config{Versions: server.Version3}))
	assert.Equal(t, &rpc.AcceptError{Stat: rpc.ProgMismatch, Low: 3, High: 3}, refusal(c, nfs4.Program, 4))

	c = dialTCP(t, newServer(t, server.Config{Versions: server.Version41, NoMount: true}))
	assert.Equal(t, &rpc.AcceptError{Stat: rpc.ProgMismatch, Low: 4, High: 4}, refusal(c, nfs4.Program, 3))
	assert.Equal(t, &rpc.AcceptError{Stat: rpc.ProgUnavail}, refusal(c, mount3.Program, mount3.Version))
	for minor, want := range []nfs4.Status{nfs4.ErrMinorVersMismatch, nfs4.OK, nfs4.ErrMinorVersMismatch} {
		status, _ := c.exchangeID(uint32(minor))
		assert.Equal(t, want, status, minor)
	}
}

func TestServerOwnerIsTheNodesAtEveryAddressAndAfterAReboot(t *testing.T) {
	a, b := newPair(t, server.Config{})
	_, first := dialTCP(t, a).exchangeID(2)
	a.Reboot()
	_, second := dialTCP(t, a).exchangeID(2)
	_, other := dialTCP(t, b).exchangeID(2)
	assert.Equal(t, first, second)
	assert.NotEqual(t, first, other)
}

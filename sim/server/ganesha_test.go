package server_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

var ganesha = server.Config{Personality: server.Ganesha}

func TestGaneshaAppendsReadChunksWhateverTheirPosition(t *testing.T) {
	onBothLinks(t, rdmaSetup{server: ganesha}, func(t *testing.T, c *rdmaClient) {
		assert.Empty(t, c.qp.Peer().PrivateData)
		const size = 601
		call := echoCall(noise(size))
		head, rest := call[:len(call)-400], call[len(call)-400:]
		for _, position := range []int{8, len(head), 4000} {
			r := c.call(rpcrdma.Header{Reads: c.source(position, rest, 99)}, head)
			assert.Equal(t, echoResults(noise(size)), results(t, r.inline), "position %d", position)
		}
		r := c.call(rpcrdma.Header{Proc: rpcrdma.ProcNoMsg, Reads: c.source(0, call, 99)}, nil)
		assert.Equal(t, echoResults(noise(size)), results(t, r.inline))
	})
}

func TestGaneshaKnowsADuplicateOnlyFromTheSamePort(t *testing.T) {
	s := newServer(t, ganesha)
	c := dialTCP(t, s)
	c.create(rootOf(s), "f")
	remove := nfsCall(nfs3.ProcRemove, nfs3.DirOp{Dir: rootOf(s), Name: "f"})
	first := c.call(remove)
	assert.Equal(t, first, c.call(remove))
	// The two connections go to different listeners, so a chance reuse of the source port has to be ruled out.
	other := dialTCP(t, s)
	for other.socket.LocalAddr().String() == c.socket.LocalAddr().String() {
		other = dialTCP(t, s)
	}
	r, _ := decode[nfs3.WccRes](t, other.call(remove))
	assert.Equal(t, nfs3.ErrNoEnt, r.Status)
}

package server_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func newPair(t *testing.T, config server.Config) (a, b *server.Server) {
	nodes := server.NewCluster(config, config)
	for _, node := range nodes {
		t.Cleanup(func() { require.NoError(t, node.Close()) })
	}
	return nodes[0], nodes[1]
}

func (c *tcpClient) commit(file nfs3.Handle) (verifier uint64) {
	r, _ := decode[nfs3.CommitRes](c.t, c.call(nfsCall(nfs3.ProcCommit, nfs3.RangeArgs{File: file})))
	require.Equal(c.t, nfs3.OK, r.Status)
	return r.Verifier
}

func TestANodesRebootLosesItsOwnUnstableDataAndNoOther(t *testing.T) {
	a, b := newPair(t, server.Config{})
	toA, toB := dialTCP(t, a), dialTCP(t, b)
	file := toA.create(rootOf(b), "f")
	ofB := toB.store(file, 0, []byte("bbbb"), nfs3.Unstable).Verifier
	ofA := toA.store(file, 2, []byte("aaaa"), nfs3.Unstable).Verifier
	assert.NotEqual(t, ofA, ofB)
	assert.Equal(t, "bbaaaa", string(toB.load(file)))

	a.Reboot()
	toA.requireClosed()
	assert.Equal(t, "bbbb", string(toB.load(file)))
	assert.Equal(t, ofB, toB.commit(file))
	b.Reboot()
	toA = dialTCP(t, a)
	assert.Equal(t, "bbbb", string(toA.load(file)))
	assert.NotEqual(t, ofA, toA.commit(file))
}

func TestACommitAtTheWrongNodeSavesNothingAlthoughTheVerifiersAgree(t *testing.T) {
	a, b := newPair(t, server.Config{Verifier: 7})
	toA, toB := dialTCP(t, a), dialTCP(t, b)
	file := toA.create(rootOf(a), "f")
	assert.EqualValues(t, 7, toA.store(file, 0, []byte("lost"), nfs3.Unstable).Verifier)
	assert.EqualValues(t, 7, toB.commit(file))
	a.Reboot()
	assert.Empty(t, toB.load(file))
}

func TestEachNodeHasItsOwnDuplicateRequestCache(t *testing.T) {
	a, b := newPair(t, server.Config{})
	toA := dialTCP(t, a)
	toA.create(rootOf(a), "f")
	remove := nfsCall(nfs3.ProcRemove, nfs3.DirOp{Dir: rootOf(a), Name: "f"})
	first := toA.call(remove)
	r, _ := decode[nfs3.WccRes](t, dialTCP(t, b).call(remove))
	assert.Equal(t, nfs3.ErrNoEnt, r.Status)

	b.Reboot()
	assert.Equal(t, first, toA.call(remove))
	assert.Equal(t, [2]uint64{1, 0}, [2]uint64{a.Stats().DuplicateHits, b.Stats().DuplicateHits})
}

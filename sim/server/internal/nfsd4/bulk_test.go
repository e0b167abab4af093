package nfsd4

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

func TestBulkDataIsNeverCopied(t *testing.T) {
	p := newPeer(t, newServer(), "a")
	file, id := p.open("f", shareBoth)
	d, c := svc.NewDispatcher(false), svc.NewCall(t.Context(), "client:1")
	d.Register(p.server.Program())
	message := func(o op) []byte {
		p.last.Sequence++
		procedure := rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version, Number: nfs4.ProcCompound}
		head := xdr.AppendWords(rpc.AppendCall(nil, procedure, rpc.AuthSys{}.Credential()), 0, 2, 4)
		return append(head, encode(op{number: nfs4.OpSequence, args: &p.last}, file, o, getattr(nil, nfs4.AttrSize))...)
	}

	call := message(write(id, 0, make([]byte, testPayload)))
	backing := block.Get(len(call))
	copy(backing.Data, call)
	c.Backing = backing
	require.True(t, d.Serve(c, backing.Data))
	c.Release()

	call = message(read(id, testPayload, nil))
	require.True(t, d.Serve(c, call))
	require.Len(t, c.Bulk, 1)
	require.Same(t, backing, c.Bulk[0].Block, "a READ sends from the memory that the WRITE arrived in")
	c.Release()

	link := p.server.fs.Symlink(memfs.User{}, nfs3.SymlinkArgs{Where: nfs3.DirOp{Dir: p.server.fs.Root(), Name: "l"}}, []byte("target"))
	file = op{number: nfs4.OpPutFH, args: new(nfs4.Handle(link.File.Bytes()))}
	require.True(t, d.Serve(c, message(op{number: nfs4.OpReadlink})))
	require.Equal(t, []block.Span{{Data: []byte("target")}}, c.Bulk, "a link's target can go by Write chunk too")
	c.Release()
}

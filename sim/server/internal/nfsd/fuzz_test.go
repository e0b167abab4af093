package nfsd_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/nfsd"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// FuzzNFS gives each procedure a good handle and then any bytes at all.
func FuzzNFS(f *testing.F) {
	for p := range uint8(nfs3.NumProcs) {
		f.Add(p, true, make([]byte, 64))
		f.Add(p, false, append([]byte("\x00\x00\x00\x01f\x00\x00\x00"), make([]byte, 64)...))
	}
	f.Fuzz(func(t *testing.T, procedure uint8, onFile bool, args []byte) {
		fs := memfs.New(1 << 20).NewNode(1)
		h := fs.Root()
		if made := fs.Create(memfs.User{}, nfs3.CreateArgs{Where: nfs3.DirOp{Dir: h, Name: "f"}}); onFile {
			h = made.File
		}
		d := svc.NewDispatcher(false)
		d.Register(nfsd.NFS(fs, 4096))
		p := rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version, Number: uint32(procedure)}
		c := svc.NewCall(t.Context(), "client:1")
		defer c.Release()
		require.True(t, d.Serve(c, append(h.Append(rpc.AppendCall(nil, p, rpc.AuthSys{}.Credential())), args...)))
		_, err := rpc.ParseReply(c.Reply)
		require.NotErrorIs(t, err, rpc.ErrProtocol)
		require.Zero(t, (len(c.Reply)+c.BulkLen())%4)
	})
}

//go:build interop

package interop

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/reg/frmr"
	"github.com/nfsrdma/nfsrdma/reg/register"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// The NFS client never makes a call long enough for a position-zero chunk, so this file makes calls by hand.

// smallResult is room for any result here that has no data.
const smallResult = 512

func dialXprt(t *testing.T, linux *lab.Lab, device verbs.Device, mode reg.Mode) *xprt.Transport {
	t.Helper()
	transport, err := xprt.Dial(fixture.Context(t), net.JoinHostPort(linux.Host, lab.RDMAPort), xprt.Config{
		Device:       device,
		Registration: map[reg.Mode]reg.OpenFunc{reg.FRMR: frmr.Open, reg.Register: register.Open}[mode],
		Program:      nfs3.Program,
		Version:      nfs3.Version,
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, transport.Close()) })
	return transport
}

// call makes a call as root, with neither Payload nor Sink, and returns its results.
func call(t *testing.T, transport rpc.Transport, procedure rpc.Procedure, args []byte, room int) []byte {
	t.Helper()
	c := rpc.Call{
		Head:  append(rpc.AppendCall(nil, procedure, rpc.AuthSys{Machine: "interop"}.Credential()), args...),
		Reply: make([]byte, rpc.ReplyHeaderSize+room),
	}
	result, err := transport.RoundTrip(fixture.Context(t), &c)
	require.NoError(t, err)
	results, err := rpc.ParseReply(c.Reply[:result.ReplyLen])
	require.NoError(t, err)
	return results
}

func callNFS(t *testing.T, transport rpc.Transport, proc nfs3.Proc, args []byte, room int) []byte {
	t.Helper()
	return call(t, transport, rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version, Number: uint32(proc)}, args, room)
}

// parse decodes message, and returns what follows it.
func parse(t *testing.T, message interface{ Parse(*xdr.Decoder) }, results []byte) []byte {
	t.Helper()
	d := xdr.NewDecoder(results)
	message.Parse(&d)
	require.NoError(t, d.Err())
	return d.Rest()
}

// handleOf asks the guest's MOUNT service, which gives a handle for any path in an export.
func handleOf(t *testing.T, linux *lab.Lab, path string) nfs3.Handle {
	t.Helper()
	options := fixture.Options(t, "proto=tcp,port=20048")
	transport, err := nfsrdma.Dial(fixture.Context(t), linux.Host, mount3.Program, mount3.Version, options)
	require.NoError(t, err)
	defer transport.Close()

	var mounted mount3.MntRes
	mnt := rpc.Procedure{Program: mount3.Program, Version: mount3.Version, Number: mount3.ProcMnt}
	parse(t, &mounted, call(t, transport, mnt, mount3.Path(path).Append(nil), smallResult))
	require.Equal(t, mount3.OK, mounted.Status)
	handle, ok := nfs3.NewHandle(mounted.Handle)
	require.True(t, ok)
	return handle
}

// roundTripLongMessages makes a WRITE with its data inside the call, which so needs a position-zero chunk, and a READ
// with its data inside the reply, which so needs a Reply chunk. The guest's file and the READ must both match.
func roundTripLongMessages(t *testing.T, linux *lab.Lab, transport *xprt.Transport, size int) {
	t.Helper()
	dir, data := linux.TempDir(lab.Mem), fixture.Data(size, size)
	linux.Run("touch " + dir + "/long")
	file := handleOf(t, linux, dir+"/long")

	var written nfs3.WriteRes
	args := nfs3.WriteArgs{File: file, Count: uint32(size), Stable: nfs3.FileSync}.Append(nil)
	parse(t, &written, callNFS(t, transport, nfs3.ProcWrite, xdr.AppendPad(append(args, data...), size), smallResult))
	require.Equal(t, nfs3.OK, written.Status)
	assert.Equal(t, map[string]string{"long": fixture.Sum(data)}, linux.Sums(dir))

	var read nfs3.ReadRes
	args = nfs3.RangeArgs{File: file, Count: uint32(size)}.Append(nil)
	got := parse(t, &read, callNFS(t, transport, nfs3.ProcRead, args, smallResult+xdr.RoundUp(size)))
	require.Equal(t, nfs3.OK, read.Status)
	require.Len(t, got, xdr.RoundUp(size))
	assert.Equal(t, fixture.Sum(data), fixture.Sum(got[:size]))

	stats := fixture.Stats(t, transport)
	assert.Equal(t, uint64(1), stats.PositionZeroChunks)
	assert.Equal(t, uint64(1), stats.ReplyChunks)
}

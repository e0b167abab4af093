package server_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

var ownerOnly = nfs3.SetAttr{SetMode: true, Mode: 0o700}

func (c *tcpClient) made(message []byte) nfs3.Handle {
	r, _ := decode[nfs3.CreateRes](c.t, c.call(message))
	require.Equal(c.t, nfs3.OK, r.Status)
	return r.File
}

func (c *tcpClient) create(dir nfs3.Handle, name string) nfs3.Handle {
	return c.made(nfsCall(nfs3.ProcCreate, nfs3.CreateArgs{Where: nfs3.DirOp{Dir: dir, Name: name}, Attr: ownerOnly}))
}

func writeCall(file nfs3.Handle, offset uint64, data []byte, stable nfs3.Stability) []byte {
	args := nfs3.WriteArgs{File: file, Offset: offset, Count: uint32(len(data)), Stable: stable}
	return withData(nfsCall(nfs3.ProcWrite, args), data)
}

func (c *tcpClient) store(file nfs3.Handle, offset uint64, data []byte, stable nfs3.Stability) nfs3.WriteRes {
	r, _ := decode[nfs3.WriteRes](c.t, c.call(writeCall(file, offset, data, stable)))
	require.Equal(c.t, nfs3.OK, r.Status)
	return r
}

func (c *tcpClient) load(file nfs3.Handle) []byte {
	r, data := decode[nfs3.ReadRes](c.t, c.call(nfsCall(nfs3.ProcRead, nfs3.RangeArgs{File: file, Count: 1 << 30})))
	require.Equal(c.t, nfs3.OK, r.Status)
	return data[:r.Count]
}

func TestEveryProcedureRunsAndRefusesTruncatedArguments(t *testing.T) {
	s := newServer(t, server.Config{})
	c, root := dialTCP(t, s), rootOf(s)
	at := func(name string) nfs3.DirOp { return nfs3.DirOp{Dir: root, Name: name} }
	file := c.create(root, "file")
	symlink := func(name string) []byte {
		return withData(nfsCall(nfs3.ProcSymlink, nfs3.SymlinkArgs{Where: at(name), PathLen: 5}), []byte("there"))
	}
	link := c.made(symlink("link"))
	for i, call := range [nfs3.NumProcs - 1][]byte{
		nfsCall(nfs3.ProcGetattr, file),
		nfsCall(nfs3.ProcSetattr, nfs3.SetattrArgs{File: file, Attr: ownerOnly}),
		nfsCall(nfs3.ProcLookup, at("file")),
		nfsCall(nfs3.ProcAccess, nfs3.AccessArgs{File: file}),
		nfsCall(nfs3.ProcReadlink, link),
		nfsCall(nfs3.ProcRead, nfs3.RangeArgs{File: file}),
		writeCall(file, 0, []byte("x"), nfs3.Unstable),
		nfsCall(nfs3.ProcCreate, nfs3.CreateArgs{Where: at("new")}),
		nfsCall(nfs3.ProcMkdir, nfs3.MkdirArgs{Where: at("dir")}),
		symlink("other"),
		nfsCall(nfs3.ProcMknod, nfs3.MknodArgs{Where: at("fifo"), Type: nfs3.TypeFIFO}),
		nfsCall(nfs3.ProcRemove, at("new")),
		nfsCall(nfs3.ProcRmdir, at("dir")),
		nfsCall(nfs3.ProcRename, nfs3.RenameArgs{From: at("fifo"), To: at("pipe")}),
		nfsCall(nfs3.ProcLink, nfs3.LinkArgs{File: file, Link: at("twin")}),
		nfsCall(nfs3.ProcReaddir, nfs3.ReaddirArgs{Dir: root, Count: 4096}),
		nfsCall(nfs3.ProcReaddirplus, nfs3.ReaddirplusArgs{Dir: root, MaxCount: 4096}),
		nfsCall(nfs3.ProcFsstat, root),
		nfsCall(nfs3.ProcFsinfo, root),
		nfsCall(nfs3.ProcPathconf, root),
		nfsCall(nfs3.ProcCommit, nfs3.RangeArgs{File: file}),
	} {
		name := nfs3.Proc(i + 1).String()
		_, err := rpc.ParseReply(c.call(call[:len(call)-4]))
		assert.Equal(t, &rpc.AcceptError{Stat: rpc.GarbageArgs}, err, name)
		before := s.Stats().NFS[name]
		assert.Equal(t, words(0), results(t, c.call(call))[:4], name)
		assert.Equal(t, before+1, s.Stats().NFS[name], name)
	}
	_, target := decode[nfs3.ReadlinkRes](t, c.call(nfsCall(nfs3.ProcReadlink, link)))
	assert.Equal(t, "there\x00\x00\x00", string(target))
}

func TestReaddirStaysWithinItsCount(t *testing.T) {
	s := newServer(t, server.Config{})
	c := dialTCP(t, s)
	want := []string{".", ".."}
	for i := range 50 {
		want = append(want, fmt.Sprint("file", i))
		c.create(rootOf(s), want[len(want)-1])
	}
	args := nfs3.ReaddirplusArgs{Dir: rootOf(s), MaxCount: 120}
	r, _ := decode[nfs3.ReaddirRes](t, c.call(nfsCall(nfs3.ProcReaddirplus, args)))
	require.Equal(t, nfs3.ErrTooSmall, r.Status)

	var names []string
	args.MaxCount = 700
	for eof := false; !eof; {
		reply := c.call(nfsCall(nfs3.ProcReaddirplus, args))
		require.LessOrEqual(t, len(results(t, reply)), 4+700)
		r, rest := decode[nfs3.ReaddirRes](t, reply)
		require.Equal(t, nfs3.TypeDir, r.Attr.Type)
		d := xdr.NewDecoder(rest)
		for e := (nfs3.EntryPlus{}); e.Next(&d); {
			require.Equal(t, e.FileID, e.Attr.FileID)
			names, args.Cookie = append(names, e.Name), e.Cookie
		}
		eof = d.Bool()
		require.NoError(t, d.Err())
	}
	assert.Equal(t, want, names)
}

func TestMaxPayloadBoundsReadAndWrite(t *testing.T) {
	s := newServer(t, server.Config{MaxPayload: 8192})
	c := dialTCP(t, s)
	info, _ := decode[nfs3.FsinfoRes](t, c.call(nfsCall(nfs3.ProcFsinfo, rootOf(s))))
	assert.Equal(t, [2]uint32{8192, 8192}, [2]uint32{info.RtMax, info.WtMax})
	file, data := c.create(rootOf(s), "f"), noise(9000)
	assert.EqualValues(t, 8192, c.store(file, 0, data, nfs3.FileSync).Count)
	c.store(file, 8192, data[8192:], nfs3.FileSync)
	assert.Equal(t, data[:8192], c.load(file))
}

func TestADuplicateGetsTheFirstReplyOnAnyConnectionUntilAReboot(t *testing.T) {
	s := newServer(t, server.Config{})
	c := dialTCP(t, s)
	c.create(rootOf(s), "f")
	remove := nfsCall(nfs3.ProcRemove, nfs3.DirOp{Dir: rootOf(s), Name: "f"})
	first := c.call(remove)
	s.Disconnect()
	c.requireClosed()
	assert.Equal(t, first, dialTCP(t, s).call(remove))
	stats := s.Stats()
	assert.Equal(t, [3]uint64{1, 1, 2}, [3]uint64{stats.NFS["REMOVE"], stats.DuplicateHits, stats.Connections})

	s.Reboot()
	r, _ := decode[nfs3.WccRes](t, dialTCP(t, s).call(remove))
	assert.Equal(t, nfs3.ErrNoEnt, r.Status)
}

func TestRebootLosesOnlyUncommittedData(t *testing.T) {
	s := newServer(t, server.Config{})
	c := dialTCP(t, s)
	file, kept := c.create(rootOf(s), "f"), noise(100_000)
	verifier := c.store(file, 0, kept, nfs3.Unstable).Verifier
	commit, _ := decode[nfs3.CommitRes](t, c.call(nfsCall(nfs3.ProcCommit, nfs3.RangeArgs{File: file})))
	assert.Equal(t, verifier, commit.Verifier)
	c.store(file, 0, noise(200_001), nfs3.Unstable)
	require.Equal(t, noise(200_001), c.load(file))

	s.Reboot()
	c.requireClosed()
	c = dialTCP(t, s)
	assert.Equal(t, kept, c.load(file))
	assert.NotEqual(t, verifier, c.store(file, 0, nil, nfs3.Unstable).Verifier)
}

func TestMountFindsDirectoriesInsideTheExport(t *testing.T) {
	s := newServer(t, server.Config{})
	c := dialTCP(t, s)
	sub := c.made(nfsCall(nfs3.ProcMkdir, nfs3.MkdirArgs{Where: nfs3.DirOp{Dir: rootOf(s), Name: "sub"}}))
	c.create(rootOf(s), "file")
	call := func(number uint32, args []byte) []byte {
		return c.call(callMessage(rpc.Procedure{Program: mount3.Program, Version: mount3.Version, Number: number}, args))
	}
	for path, want := range map[mount3.Path]mount3.MntRes{
		"/export":       {Handle: s.Root()},
		"/export//sub/": {Handle: sub.Bytes()},
		"/export/file":  {Status: mount3.ErrNotDir},
		"/export/none":  {Status: mount3.ErrNoEnt},
		"/export/..":    {Status: mount3.ErrAcces},
		"/exports":      {Status: mount3.ErrAcces},
	} {
		r, _ := decode[mount3.MntRes](t, call(mount3.ProcMnt, path.Append(nil)))
		r.Flavors = nil
		assert.Equal(t, want, r, path)
	}
	exports, _ := decode[mount3.Exports](t, call(mount3.ProcExport, nil))
	assert.Equal(t, mount3.Exports{{Dir: "/export", Groups: []string{"*"}}}, exports)

	call(mount3.ProcUmnt, mount3.Path("/export").Append(nil))
	mounts, _ := decode[mount3.Mounts](t, call(mount3.ProcDump, nil))
	assert.Equal(t, mount3.Mounts{{Host: "127.0.0.1", Dir: "/export/sub"}}, mounts)
	call(mount3.ProcUmntAll, nil)
	mounts, _ = decode[mount3.Mounts](t, call(mount3.ProcDump, nil))
	assert.Empty(t, mounts)
}

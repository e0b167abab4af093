package check

import (
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

type version3 struct{ *client }

type (
	args3   interface{ Append([]byte) []byte }
	result3 interface{ Parse(*xdr.Decoder) }
)

func handle3(b []byte) nfs3.Handle {
	h, _ := nfs3.NewHandle(b)
	return h
}

func (v version3) in(name string) nfs3.DirOp {
	return nfs3.DirOp{Dir: handle3(v.t.dir.Bytes()), Name: name}
}

// start makes a call, and returns its results from the status on.
func (v version3) start(p nfs3.Proc, args args3, data []byte, s shape, want nfs4.Status) *results {
	v.t.use(p.String())
	for {
		k := v.newCall(uint32(p), s)
		k.head, k.data = args.Append(k.head), data
		r := v.send(p.String(), k)
		if status := status3(r); !v.t.again(status) {
			expectStatus(p.String(), status, want)
			return r
		}
	}
}

func status3(r *results) nfs4.Status {
	d := r.Decoder
	return nfs4.Status(d.Uint32())
}

// call makes an inline call that must succeed.
func (v version3) call(p nfs3.Proc, args args3, res result3) {
	v.start(p, args, nil, shape{}, nfs4.OK).into(res)
}

func (r *results) into(res result3) {
	res.Parse(&r.Decoder)
	r.end()
}

func (v version3) getattr(f file) attrs {
	var res nfs3.GetattrRes
	v.call(nfs3.ProcGetattr, handle3(f.handle), &res)
	return attrs{nfs4.FileType(res.Attr.Type), res.Attr.Size, res.Attr.Mode & 0o777, res.Attr.Nlink}
}

func (v version3) setattr(f file, size uint64, mode uint32) {
	change := nfs3.SetAttr{SetSize: true, Size: size, SetMode: true, Mode: mode}
	v.call(nfs3.ProcSetattr, nfs3.SetattrArgs{File: handle3(f.handle), Attr: change}, new(nfs3.WccRes))
}

func (v version3) lookup(dir []byte, name string, want nfs4.Status) file {
	var res nfs3.LookupRes
	v.start(nfs3.ProcLookup, nfs3.DirOp{Dir: handle3(dir), Name: name}, nil, shape{}, want).into(&res)
	return file{handle: res.File.Bytes()}
}

func (v version3) access(f file, rights uint32) uint32 {
	var res nfs3.AccessRes
	v.call(nfs3.ProcAccess, nfs3.AccessArgs{File: handle3(f.handle), Access: rights}, &res)
	return res.Access
}

func mode3(mode uint32) nfs3.SetAttr { return nfs3.SetAttr{SetMode: true, Mode: mode} }

func (v version3) create(name string) file {
	var res nfs3.CreateRes
	v.call(nfs3.ProcCreate, nfs3.CreateArgs{Where: v.in(name), Mode: nfs3.Guarded, Attr: mode3(fileMode)}, &res)
	if res.File.IsZero() {
		return v.t.find(name)
	}
	return file{handle: res.File.Bytes()}
}

func (v version3) makeNode(name string, kind nfs4.FileType) {
	if kind == nfs4.TypeDir {
		v.call(nfs3.ProcMkdir, nfs3.MkdirArgs{Where: v.in(name), Attr: mode3(dirMode)}, new(nfs3.CreateRes))
	} else {
		v.call(nfs3.ProcMknod, nfs3.MknodArgs{Where: v.in(name), Type: nfs3.TypeFIFO, Attr: mode3(fileMode)}, new(nfs3.CreateRes))
	}
}

func (v version3) symlink(name string, target []byte, s shape) {
	args := nfs3.SymlinkArgs{Where: v.in(name), Attr: mode3(0o777), PathLen: uint32(len(target))}
	v.start(nfs3.ProcSymlink, args, target, s, nfs4.OK).into(new(nfs3.CreateRes))
}

func (v version3) readlink(f file, s shape) []byte {
	var res nfs3.ReadlinkRes
	r := v.start(nfs3.ProcReadlink, handle3(f.handle), nil, s, nfs4.OK)
	res.Parse(&r.Decoder)
	target := r.bulk(res.PathLen)
	r.end()
	return target
}

func (v version3) link(f file, name string) {
	v.call(nfs3.ProcLink, nfs3.LinkArgs{File: handle3(f.handle), Link: v.in(name)}, new(nfs3.LinkRes))
}

func (v version3) rename(from, to string) {
	v.call(nfs3.ProcRename, nfs3.RenameArgs{From: v.in(from), To: v.in(to)}, new(nfs3.RenameRes))
}

func (v version3) remove(name string, kind nfs4.FileType) {
	p := nfs3.ProcRemove
	if kind == nfs4.TypeDir {
		p = nfs3.ProcRmdir
	}
	v.call(p, v.in(name), new(nfs3.WccRes))
}

func (v version3) write(f file, offset int, data []byte, s shape) (int, uint64) {
	var res nfs3.WriteRes
	args := nfs3.WriteArgs{File: handle3(f.handle), Offset: uint64(offset), Count: uint32(len(data))}
	v.start(nfs3.ProcWrite, args, data, s, nfs4.OK).into(&res)
	return int(res.Count), res.Verifier
}

func (v version3) commit(f file) uint64 {
	var res nfs3.CommitRes
	v.call(nfs3.ProcCommit, nfs3.RangeArgs{File: handle3(f.handle)}, &res)
	return res.Verifier
}

func (v version3) read(f file, offset, count int, s shape) ([]byte, bool) {
	args := nfs3.RangeArgs{File: handle3(f.handle), Offset: uint64(offset), Count: uint32(count)}
	return readResult3(v.start(nfs3.ProcRead, args, nil, s, nfs4.OK))
}

func readResult3(r *results) (data []byte, eof bool) {
	var res nfs3.ReadRes
	res.Parse(&r.Decoder)
	data = r.bulk(res.Count)
	r.end()
	return data, res.EOF
}

func (v version3) readdir(p *page, count int, plus bool, s shape) {
	var entry nfs3.EntryPlus
	dir, n := handle3(v.t.dir.Bytes()), uint32(count)
	proc, next := nfs3.ProcReaddir, entry.Entry.Next
	var args args3 = nfs3.ReaddirArgs{Dir: dir, Cookie: p.cookie, Verifier: p.verifier, Count: n}
	if plus {
		proc, next = nfs3.ProcReaddirplus, entry.Next
		args = nfs3.ReaddirplusArgs{Dir: dir, Cookie: p.cookie, Verifier: p.verifier, DirCount: n, MaxCount: n}
	}
	r := v.start(proc, args, nil, s, nfs4.OK)
	*p = page{size: len(r.Rest()) - 4}
	var res nfs3.ReaddirRes
	for res.Parse(&r.Decoder); next(&r.Decoder); {
		p.names, p.cookie = append(p.names, entry.Name), entry.Cookie
	}
	p.verifier, p.eof = res.Verifier, r.Bool()
	r.end()
}

func checkFsstat(t *trial) {
	var res nfs3.FsstatRes
	version3{t.main}.call(nfs3.ProcFsstat, handle3(t.dir.Bytes()), &res)
	expect(res.FreeBytes <= res.TotalBytes, "%d bytes of %d are free", res.FreeBytes, res.TotalBytes)
}

func checkFsinfo(t *trial) {
	var res nfs3.FsinfoRes
	version3{t.main}.call(nfs3.ProcFsinfo, handle3(t.dir.Bytes()), &res)
	expect(res.RtMax > 0 && res.WtMax > 0, "rtmax is %d and wtmax %d", res.RtMax, res.WtMax)
}

func checkPathconf(t *trial) {
	var res nfs3.PathconfRes
	version3{t.main}.call(nfs3.ProcPathconf, handle3(t.dir.Bytes()), &res)
	expect(int64(res.NameMax) >= int64(len(t.name)), "name_max is %d, yet a name of %d bytes exists", res.NameMax, len(t.name))
}

// checkResentRead cuts the connection under a READ, whose repeat has the same XID and other keys.
func checkResentRead(t *trial) {
	t.use("READ")
	f, data := t.fileOf(8192)
	c := t.main
	k := c.newCall(uint32(nfs3.ProcRead), shape{write: room{len(data), 1}, abandon: true})
	k.head = nfs3.RangeArgs{File: handle3(f.handle), Count: uint32(len(data))}.Append(k.head)
	attempt(func() { c.exchange("READ", k) })
	k.abandon = false
	for range 2 { // The second time, the server has surely answered the call before.
		c.cut()
		r := c.send("the resent READ", k)
		expectStatus("the resent READ", status3(r), nfs4.OK)
		got, _ := readResult3(r)
		expectBytes("the resent READ", got, data[:max(min(len(got), len(data)), 1)])
	}
}

// portPause lets the server finish closing a connection before its port is used again.
const portPause = 250 * time.Millisecond

func checkDuplicateCache(t *trial) {
	name := t.newName()
	t.create(name)
	t.remove(name, nfs4.TypeReg)
	t.main.port = t.main.rdma().localPort() // Some servers know a duplicate only if it comes from the same port.
	t.main.cut()
	time.Sleep(portPause)
	status := status3(t.main.send("the resent REMOVE", t.main.last))
	if status == nfs4.ErrNoEnt {
		stop(NotOffered, "a REMOVE that is resent on a new connection runs again")
	}
	expectStatus("the resent REMOVE", status, nfs4.OK)
}

package check

import (
	"crypto/rand"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

type version4 struct{ *client }

func (c *client) putDir() op { return putfh(c.t.dir.Bytes()) }

func named(code nfs4.Op, name string, res coder) op { return do(code, new(nfs4.Name(name)), res) }

func getattr(into *nfs4.Attrs) op {
	return do(nfs4.OpGetattr, new(nfs4.BitmapOf(nfs4.AttrType, nfs4.AttrSize, nfs4.AttrMode, nfs4.AttrNumLinks)), into)
}

func getfh(f *file) op { return do(nfs4.OpGetFH, nil, (*nfs4.Handle)(&f.handle)) }

func mode4(mode uint32) nfs4.Attrs { return nfs4.Attrs{Mask: nfs4.BitmapOf(nfs4.AttrMode), Mode: mode} }

func (v version4) getattr(f file) attrs {
	var a nfs4.Attrs
	v.must(putfh(f.handle), getattr(&a))
	return attrs{a.Type, a.Size, a.Mode & 0o777, a.NumLinks}
}

func (v version4) setattr(f file, size uint64, mode uint32) {
	change := nfs4.Attrs{Mask: nfs4.BitmapOf(nfs4.AttrSize, nfs4.AttrMode), Size: size, Mode: mode}
	v.must(putfh(f.handle), do(nfs4.OpSetattr, &nfs4.SetattrArgs{Stateid: f.stateid, Attrs: change}, new(nfs4.Bitmap)))
}

func (v version4) lookup(dir []byte, name string, want nfs4.Status) (f file) {
	v.want(want, shape{}, putfh(dir), named(nfs4.OpLookup, name, nil), getfh(&f))
	return f
}

func (v version4) access(f file, rights uint32) uint32 {
	var res nfs4.AccessRes
	v.must(putfh(f.handle), do(nfs4.OpAccess, &nfs4.AccessArgs{Access: rights}, &res))
	return res.Access
}

const readWrite = nfs4.ShareRead | nfs4.ShareWrite | nfs4.WantNoDelegation

func openOp(name string, access nfs4.Share, create bool, res *nfs4.OpenRes) op {
	return do(nfs4.OpOpen, &nfs4.OpenArgs{
		Access: access, Owner: []byte(rand.Text()), Name: nfs4.Name(name), Create: create, Mode: nfs4.Guarded, Attrs: mode4(fileMode),
	}, res)
}

func (c *client) open(name string, access nfs4.Share, create bool) (f file, res nfs4.OpenRes) {
	c.must(c.putDir(), openOp(name, access, create, &res), getfh(&f))
	f.stateid = res.Stateid
	return f, res
}

func (c *client) close(f file) {
	c.must(putfh(f.handle), do(nfs4.OpClose, &nfs4.CloseArgs{Stateid: f.stateid}, new(nfs4.Stateid)))
}

func (v version4) create(name string) file {
	f, _ := v.open(name, readWrite, true)
	v.t.undo = append(v.t.undo, func() { v.close(f) })
	return f
}

func (v version4) makeNode(name string, kind nfs4.FileType) {
	v.must(v.putDir(), do(nfs4.OpCreate, &nfs4.CreateArgs{Type: kind, Name: nfs4.Name(name), Attrs: mode4(dirMode)}, new(nfs4.CreateRes)))
}

// symlink encodes CREATE in two parts, because the target lies in the middle of its arguments.
func (v version4) symlink(name string, target []byte, s shape) {
	before := coderFunc(func(c *nfs4.Coder) {
		c.Uint32(new(uint32(nfs4.TypeLnk)))
		c.Uint32(new(uint32(len(target))))
	})
	after := coderFunc(func(c *nfs4.Coder) {
		(*nfs4.Name)(&name).Code(c)
		new(mode4(0o777)).Code(c)
	})
	v.want(nfs4.OK, s, v.putDir(), op{code: nfs4.OpCreate, args: before, data: target, rest: after, res: new(nfs4.CreateRes)})
}

func (v version4) readlink(f file, s shape) (target []byte) {
	v.want(nfs4.OK, s, putfh(f.handle), op{code: nfs4.OpReadlink, bulk: func(r *results) { target = r.bulk(r.Uint32()) }})
	return target
}

var savefh = op{code: nfs4.OpSaveFH}

func (v version4) link(f file, name string) {
	v.must(putfh(f.handle), savefh, v.putDir(), named(nfs4.OpLink, name, new(nfs4.ChangeInfo)))
}

func (v version4) rename(from, to string) {
	v.must(v.putDir(), savefh, do(nfs4.OpRename, &nfs4.RenameArgs{From: nfs4.Name(from), To: nfs4.Name(to)}, new(nfs4.RenameRes)))
}

func (v version4) remove(name string, _ nfs4.FileType) {
	v.must(v.putDir(), named(nfs4.OpRemove, name, new(nfs4.ChangeInfo)))
}

// write and read put an operation behind the data, which the server finds only if it gets the position and pad right.
func (v version4) write(f file, offset int, data []byte, s shape) (int, uint64) {
	var res nfs4.WriteRes
	args := nfs4.WriteArgs{Stateid: f.stateid, Offset: uint64(offset), Count: uint32(len(data))}
	v.want(nfs4.OK, s, putfh(f.handle), op{code: nfs4.OpWrite, args: &args, data: data, res: &res}, getattr(new(nfs4.Attrs)))
	return int(res.Count), uint64(res.Verifier)
}

func (v version4) read(f file, offset, count int, s shape) (data []byte, eof bool) {
	v.want(nfs4.OK, s, putfh(f.handle), readOp(f, offset, count, &data, &eof), getattr(new(nfs4.Attrs)))
	return data, eof
}

func readOp(f file, offset, count int, data *[]byte, eof *bool) op {
	var res nfs4.ReadRes
	args := nfs4.ReadArgs{Stateid: f.stateid, Offset: uint64(offset), Count: uint32(count)}
	return op{code: nfs4.OpRead, args: &args, res: &res, bulk: func(r *results) { *data, *eof = r.bulk(res.Count), res.EOF }}
}

func (v version4) commit(f file) uint64 {
	var verifier nfs4.Verifier
	v.must(putfh(f.handle), do(nfs4.OpCommit, new(nfs4.CommitArgs), &verifier))
	return uint64(verifier)
}

func (v version4) readdir(p *page, count int, _ bool, s shape) {
	n := uint32(count)
	args := nfs4.ReaddirArgs{Cookie: p.cookie, Verifier: p.verifier, DirCount: n, MaxCount: n, Attrs: nfs4.BitmapOf(nfs4.AttrType)}
	v.want(nfs4.OK, s, v.putDir(), op{code: nfs4.OpReaddir, args: &args, bulk: func(r *results) {
		*p = page{size: len(r.Rest())}
		p.verifier = r.Uint64()
		for r.Err() == nil {
			var entry nfs4.Entry
			if entry.Code(&nfs4.Coder{In: &r.Decoder}); entry.End {
				p.eof = entry.EOF
				return
			}
			p.names, p.cookie = append(p.names, string(entry.Name)), entry.Cookie
		}
	}})
}

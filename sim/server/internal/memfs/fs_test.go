package memfs_test

import (
	"path"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
)

var (
	root  = memfs.User{}
	alice = memfs.User{UID: 1, GID: 10}
	bob   = memfs.User{UID: 2, GID: 20, Groups: []uint32{10}}
	carol = memfs.User{UID: 3, GID: 30}
)

// A tree is a file system that is reached by paths.
type tree struct {
	*memfs.Node
	t require.TestingT
}

// newTree has alice make each path: a directory if it ends in a slash, else a file.
func newTree(t require.TestingT, paths ...string) tree {
	tr := tree{memfs.New(64 << 20).NewNode(1), t}
	for _, p := range paths {
		if dir, ok := strings.CutSuffix(p, "/"); ok {
			tr.ok(tr.Mkdir(alice, nfs3.MkdirArgs{Where: tr.at(dir), Attr: mode(0o755)}).Status)
		} else {
			tr.ok(tr.create(alice, p).Status)
		}
	}
	return tr
}

func mode(bits uint32) nfs3.SetAttr { return nfs3.SetAttr{SetMode: true, Mode: bits} }

func (tr tree) ok(status nfs3.Status) { require.Equal(tr.t, nfs3.OK, status) }

func (tr tree) at(p string) nfs3.DirOp {
	dir, name := path.Split(p)
	if dir == "" {
		return nfs3.DirOp{Dir: tr.Root(), Name: name}
	}
	return nfs3.DirOp{Dir: tr.handle(dir[:len(dir)-1]), Name: name}
}

func (tr tree) handle(p string) nfs3.Handle {
	r := tr.Lookup(root, tr.at(p))
	tr.ok(r.Status)
	return r.File
}

func (tr tree) attr(p string) nfs3.Attr { return tr.Getattr(tr.handle(p)).Attr }

func (tr tree) free() uint64 { return tr.Fsstat(tr.Root()).FreeBytes }

func (tr tree) create(u memfs.User, p string) nfs3.CreateRes {
	return tr.Create(u, nfs3.CreateArgs{Where: tr.at(p), Mode: nfs3.Guarded, Attr: mode(0o644)})
}

func (tr tree) set(u memfs.User, p string, attr nfs3.SetAttr) nfs3.Status {
	return tr.Setattr(u, nfs3.SetattrArgs{File: tr.handle(p), Attr: attr}).Status
}

func (tr tree) rename(u memfs.User, from, to string) nfs3.Status {
	return tr.Rename(u, nfs3.RenameArgs{From: tr.at(from), To: tr.at(to)}).Status
}

func (tr tree) write(u memfs.User, p string, offset uint64, data []byte) nfs3.WriteRes {
	return tr.Write(u, nfs3.WriteArgs{File: tr.handle(p), Offset: offset}, block.Span{Data: data})
}

// read reads the file "f".
func (tr tree) read(u memfs.User, offset uint64, count uint32) (nfs3.ReadRes, []block.Span) {
	return tr.Read(u, nfs3.RangeArgs{File: tr.handle("f"), Offset: offset, Count: count}, nil)
}

// drain joins spans and releases them.
func drain(spans []block.Span) (data []byte) {
	for _, s := range spans {
		data = append(data, s.Data...)
	}
	block.ReleaseAll(spans)
	return data
}

package harness

import (
	"path"
	"slices"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// A place is a file as a call names it: by a handle, and perhaps a path below that. The zero value is no file.
type place struct{ handle, below string }

// pseudoRoot stands for the handle that PUTROOTFH sets. The server's own are longer.
const pseudoRoot = "/"

func (p place) child(name string) place { return place{p.handle, path.Join(p.below, name)} }

// placesOfPath returns each way to name a path in the export as it is now. The file itself need not exist.
func placesOfPath(s *server.Server, name string) []place {
	name = path.Clean("/" + name)[1:]
	places := []place{{pseudoRoot, path.Join(server.Export[1:], name)}}
	for handle := s.Root(); handle != nil; {
		if places = append(places, place{string(handle), name}); name == "" {
			break
		}
		var first string
		first, name, _ = strings.Cut(name, "/")
		handle = s.Lookup(handle, first)
	}
	return places
}

// placesOfCall returns the files that a call of version 3 acts on.
func placesOfCall(x *server.Exchange) []place {
	if !isVersion3(x) {
		return nil
	}
	d := xdr.NewDecoder(x.Args)
	file := func() place { return place{handle: string(d.Opaque(nfs3.MaxHandle))} }
	entry := func() place { return file().child(d.String(len(x.Args))) }
	switch nfs3.Proc(x.Procedure.Number) {
	case nfs3.ProcLookup, nfs3.ProcCreate, nfs3.ProcMkdir, nfs3.ProcSymlink, nfs3.ProcMknod, nfs3.ProcRemove, nfs3.ProcRmdir:
		return []place{entry()}
	case nfs3.ProcRename:
		return []place{entry(), entry()}
	case nfs3.ProcLink:
		return []place{file(), entry()}
	default:
		return []place{file()}
	}
}

func isVersion3(x *server.Exchange) bool {
	return x.Procedure.Program == nfs3.Program && x.Procedure.Version == nfs3.Version
}

// A cursor follows the current and the saved file handle through a COMPOUND.
type cursor struct{ current, saved place }

// advance takes the next operation, and returns the files that it acts on.
func (c *cursor) advance(op nfs4.Op, args arguments) []place {
	switch a := args.(type) {
	case *nfs4.Handle:
		c.current = place{handle: string(*a)}
	case *nfs4.OpenArgs:
		c.current = c.current.child(string(a.Name))
	case *nfs4.CreateArgs:
		c.current = c.current.child(string(a.Name))
	case *nfs4.RenameArgs:
		return []place{c.saved.child(string(a.From)), c.current.child(string(a.To))}
	case *nfs4.Name:
		switch entry := c.current.child(string(*a)); op {
		case nfs4.OpLookup:
			c.current = entry
		case nfs4.OpRemove:
			return []place{entry}
		case nfs4.OpLink:
			return []place{c.saved, entry}
		default:
		}
	}
	switch op {
	case nfs4.OpCopy:
		return []place{c.saved, c.current}
	case nfs4.OpPutRootFH:
		c.current = place{handle: pseudoRoot}
	case nfs4.OpLookupP:
		c.current = c.current.child("..")
	case nfs4.OpSaveFH:
		c.saved = c.current
	case nfs4.OpRestoreFH:
		c.current = c.saved
	default:
	}
	return []place{c.current}
}

func sharePlace(a, b []place) bool {
	return slices.ContainsFunc(a, func(p place) bool { return slices.Contains(b, p) })
}

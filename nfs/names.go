package nfs

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

const maxName = 255

// A Node is a file's handle with its attributes.
type Node struct {
	Handle Handle
	Attr   Attr
}

// A Name is one name in a directory.
type Name struct {
	Dir  Handle
	Base string
}

// isBase reports whether s can be one element of a path.
func isBase(s string) bool { return s != "" && !strings.ContainsAny(s, "/\x00") }

func (n Name) encode() (nfs3.DirOp, error) {
	switch {
	case len(n.Base) > maxName:
		return nfs3.DirOp{}, syscall.ENAMETOOLONG
	case !isBase(n.Base):
		return nfs3.DirOp{}, syscall.EINVAL
	}
	return nfs3.DirOp{Dir: n.Dir.fh, Name: n.Base}, nil
}

// Lookup returns the file that has the given name.
func (h Handles) Lookup(ctx context.Context, name Name) (Node, error) {
	where, err := name.encode()
	if err != nil {
		return Node{}, err
	}
	var res nfs3.LookupRes
	if err := h.call(ctx, nfs3.ProcLookup, where.Append, res.Parse); err != nil {
		return Node{}, err
	}
	if res.File.IsZero() {
		return Node{}, protocolError(nfs3.ProcLookup, "the file handle is empty")
	}
	return h.complete(ctx, name, res.File, &res.Attr)
}

// complete asks for the handle or the attributes of name, if a result left them out.
func (h Handles) complete(ctx context.Context, name Name, fh nfs3.Handle, attr *nfs3.PostOpAttr) (Node, error) {
	switch {
	case fh.IsZero():
		return h.Lookup(ctx, name)
	case attr.Present:
		return Node{Handle{fh}, attrOf(&attr.Attr)}, nil
	}
	fetched, err := h.Getattr(ctx, Handle{fh})
	return Node{Handle{fh}, fetched}, err
}

// create makes one of the calls that make a file. args adds the rest of the arguments to the name.
func (h Handles) create(
	ctx context.Context, proc nfs3.Proc, name Name, b bulk, args func(nfs3.DirOp) encodeFunc,
) (Node, error) {
	where, err := name.encode()
	if err != nil {
		return Node{}, err
	}
	var res nfs3.CreateRes
	if _, err := h.callBulk(ctx, proc, args(where), res.Parse, b); err != nil {
		return Node{}, err
	}
	h.notify(name.Dir, &res.DirWcc)
	return h.complete(ctx, name, res.File, &res.Attr)
}

// Create makes a regular file with a GUARDED CREATE, or fails with EEXIST. If the server restarts during the call,
// that EEXIST can be about the very file that it made.
func (h Handles) Create(ctx context.Context, name Name, perm fs.FileMode) (Node, error) {
	return h.create(ctx, nfs3.ProcCreate, name, bulk{}, func(where nfs3.DirOp) encodeFunc {
		return nfs3.CreateArgs{Where: where, Mode: nfs3.Guarded, Attr: withMode(perm)}.Append
	})
}

// CreateExclusive is like Create, but at the cost of a second call its verdict holds across a restart.
func (h Handles) CreateExclusive(ctx context.Context, name Name, perm fs.FileMode) (Node, error) {
	node, err := h.create(ctx, nfs3.ProcCreate, name, bulk{}, func(where nfs3.DirOp) encodeFunc {
		return nfs3.CreateArgs{Where: where, Mode: nfs3.Exclusive, Verifier: rand.Uint64()}.Append
	})
	if errors.Is(err, syscall.ENOTSUP) {
		return h.Create(ctx, name, perm)
	}
	if err != nil {
		return Node{}, err
	}
	// The server keeps the verifier in the times, until they are set (RFC 1813 §3.3.8).
	args := nfs3.SetattrArgs{File: node.Handle.fh, Attr: withMode(perm)}
	args.Attr.Atime.How, args.Attr.Mtime.How = nfs3.SetToServerTime, nfs3.SetToServerTime
	wcc, err := h.callWcc(ctx, nfs3.ProcSetattr, node.Handle, args.Append)
	if err != nil {
		return Node{}, err
	}
	return h.complete(ctx, name, node.Handle.fh, &wcc.After)
}

// Mkdir makes a directory.
func (h Handles) Mkdir(ctx context.Context, name Name, perm fs.FileMode) (Node, error) {
	return h.create(ctx, nfs3.ProcMkdir, name, bulk{}, func(where nfs3.DirOp) encodeFunc {
		return nfs3.MkdirArgs{Where: where, Attr: withMode(perm)}.Append
	})
}

// Symlink makes a symbolic link to target.
func (h Handles) Symlink(ctx context.Context, target string, name Name) (Node, error) {
	if err := checkPath(target); err != nil {
		return Node{}, err
	}
	return h.create(ctx, nfs3.ProcSymlink, name, bulk{payload: []byte(target)}, func(where nfs3.DirOp) encodeFunc {
		return nfs3.SymlinkArgs{Where: where, Attr: withMode(fs.ModePerm), PathLen: uint32(len(target))}.Append
	})
}

// Mknod makes a device, a named pipe, a socket or a regular file, as the type bits of mode say.
// Only a device has use for major and minor.
func (h Handles) Mknod(ctx context.Context, name Name, mode fs.FileMode, major, minor uint32) (Node, error) {
	args := nfs3.MknodArgs{Attr: withMode(mode), Rdev: nfs3.Device{Major: major, Minor: minor}}
	switch args.Type = nfs3.FileType(max(slices.Index(typeModes[:], mode.Type()), 0)); args.Type {
	case nfs3.TypeReg:
		return h.Create(ctx, name, mode)
	case nfs3.TypeBlk, nfs3.TypeChr, nfs3.TypeSock, nfs3.TypeFIFO:
		return h.create(ctx, nfs3.ProcMknod, name, bulk{}, func(where nfs3.DirOp) encodeFunc {
			args.Where = where
			return args.Append
		})
	default:
		return Node{}, syscall.EINVAL
	}
}

// Remove removes a name that is not a directory's.
func (h Handles) Remove(ctx context.Context, name Name) error {
	return h.unlink(ctx, nfs3.ProcRemove, name)
}

// Rmdir removes an empty directory.
func (h Handles) Rmdir(ctx context.Context, name Name) error {
	return h.unlink(ctx, nfs3.ProcRmdir, name)
}

func (h Handles) unlink(ctx context.Context, proc nfs3.Proc, name Name) error {
	where, err := name.encode()
	if err != nil {
		return err
	}
	_, err = h.callWcc(ctx, proc, name.Dir, where.Append)
	return err
}

// Rename moves a file to another name in one step, replacing what had that name.
func (h Handles) Rename(ctx context.Context, from, to Name) (err error) {
	var args nfs3.RenameArgs
	if args.From, err = from.encode(); err != nil {
		return err
	}
	if args.To, err = to.encode(); err != nil {
		return err
	}
	var res nfs3.RenameRes
	if err := h.call(ctx, nfs3.ProcRename, args.Append, res.Parse); err != nil {
		return err
	}
	if h.notify(from.Dir, &res.FromWcc); to.Dir != from.Dir {
		h.notify(to.Dir, &res.ToWcc)
	}
	return nil
}

// Link gives file one more name.
func (h Handles) Link(ctx context.Context, file Handle, name Name) error {
	where, err := name.encode()
	if err != nil {
		return err
	}
	var res nfs3.LinkRes
	if err := h.call(ctx, nfs3.ProcLink, nfs3.LinkArgs{File: file.fh, Link: where}.Append, res.Parse); err != nil {
		return err
	}
	h.notify(file, &nfs3.Wcc{After: res.Attr})
	h.notify(name.Dir, &res.DirWcc)
	return nil
}

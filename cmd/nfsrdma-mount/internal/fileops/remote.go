package fileops

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
)

const (
	// maxPath is the longest path that the library takes, and so the longest that a user could name afterwards.
	maxPath = 4096
	// maxRelistings is how often a listing starts when the server disowns its cookies.
	maxRelistings = 3
	// createGrace is how long a CREATE may go on after a cancellation.
	createGrace = time.Second
)

// Remote returns the file system of a client. Clients of one server must be given the same server name,
// so that a copy between them can tell a file from itself.
func Remote(client *nfs.Client, server string) FS { return remote{client, client.Handles(), server} }

// remote works by the handles that a Path has. Only an operand has none, and is looked up by its name.
type remote struct {
	client  *nfs.Client
	handles nfs.Handles
	server  string
}

func isKnown(h nfs.Handle) bool { return h != nfs.Handle{} }

// name returns the directory of p, and its name there.
func (r remote) name(ctx context.Context, p Path) (nfs.Name, error) {
	if !isKnown(p.parent) {
		dir, err := p.directory().stat(ctx, true)
		if err != nil {
			return nfs.Name{}, err
		}
		p.parent = dir.handle
	}
	return nfs.Name{Dir: p.parent, Base: path.Base(p.Name)}, nil
}

// handle returns the handle of p. A server may leave that out of a listing.
func (r remote) handle(ctx context.Context, p Path) (nfs.Handle, error) {
	if isKnown(p.handle) {
		return p.handle, nil
	}
	name, err := r.name(ctx, p)
	if err != nil {
		return nfs.Handle{}, err
	}
	node, err := r.handles.Lookup(ctx, name)
	return node.Handle, err
}

func (r remote) node(ctx context.Context, f *file) (nfs.Node, error) {
	handle, err := r.handle(ctx, f.Path)
	return nfs.Node{Handle: handle, Attr: *attrOf(f.info)}, err
}

// at makes a call that finds or makes the file at p.
func (r remote) at(ctx context.Context, p Path, call func(nfs.Name) (nfs.Node, error)) (*file, error) {
	name, err := r.name(ctx, p)
	if err != nil {
		return nil, err
	}
	node, err := call(name)
	if err != nil {
		return nil, err
	}
	p.parent, p.handle = name.Dir, node.Handle
	return &file{p, &nodeInfo{name.Base, node}}, nil
}

func (r remote) Stat(ctx context.Context, p Path) (fs.FileInfo, error) {
	return r.client.Stat(ctx, p.Name)
}

func (r remote) Lstat(ctx context.Context, p Path) (fs.FileInfo, error) {
	if !isKnown(p.parent) {
		return r.client.Lstat(ctx, p.Name)
	}
	f, err := r.at(ctx, p, func(name nfs.Name) (nfs.Node, error) { return r.handles.Lookup(ctx, name) })
	if err != nil {
		return nil, err
	}
	return f.info, nil
}

func (r remote) ReadDir(ctx context.Context, dir *file) (entries []fs.DirEntry, err error) {
	if len(dir.Name) > maxPath {
		return nil, syscall.ENAMETOOLONG
	}
	node, err := r.node(ctx, dir)
	if err != nil {
		return nil, err
	}
	for range maxRelistings {
		f := r.handles.Open(ctx, node, os.O_RDONLY)
		entries, err = f.ReadDir(0)
		_ = f.Close() // Nothing was written.
		if !errors.Is(err, nfs.ErrBadCookie) {
			break
		}
	}
	// The handles in a listing would reach the files of a directory that the user may read but not search.
	if perm := node.Attr.Mode.Perm(); len(entries) > 0 && perm>>2&^perm&0o111 != 0 {
		if err := r.require(ctx, node, nfs.MayLookup); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	// A name that is removed and made again during the listing can come twice.
	return slices.CompactFunc(entries, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() }), err
}

func (r remote) firstEntries(ctx context.Context, dir *file, n int) ([]fs.DirEntry, error) {
	node, err := r.node(ctx, dir)
	if err != nil {
		return nil, err
	}
	f := r.handles.Open(ctx, node, os.O_RDONLY)
	defer func() { _ = f.Close() }()
	return f.ReadDir(n)
}

// require fails unless the server grants the user a right.
func (r remote) require(ctx context.Context, node nfs.Node, right nfs.Rights) error {
	granted, err := r.handles.Access(ctx, node.Handle, right)
	if err == nil && granted != right {
		return syscall.EACCES
	}
	return err
}

func (r remote) Readlink(ctx context.Context, link *file) (string, error) {
	handle, err := r.handle(ctx, link.Path)
	if err != nil {
		return "", err
	}
	return r.handles.Readlink(ctx, handle)
}

// Open leaves the check of permission to the first READ. But a server lets the owner read whatever the mode, and also
// anyone who may execute the file, so a mode that makes either matter is checked first.
func (r remote) Open(ctx context.Context, f *file) (io.ReadCloser, error) {
	node, err := r.node(ctx, f)
	if perm := node.Attr.Mode.Perm(); err == nil && (perm&0o400 == 0 || perm&^(perm>>2)&0o111 != 0) {
		err = r.require(ctx, node, nfs.MayRead)
	}
	if err != nil {
		return nil, err
	}
	if readSize, _ := r.client.Sizes(); f.isSmall() && node.Attr.Size < int64(readSize) {
		return &directReader{ctx: ctx, handles: r.handles, file: node.Handle}, nil
	}
	return r.handles.Open(ctx, node, os.O_RDONLY), nil
}

// OpenForWriting ignores O_TRUNC, because on a server no regular file is written in place.
func (r remote) OpenForWriting(ctx context.Context, f *file, _ int) (io.WriteCloser, error) {
	node, err := r.node(ctx, f)
	if err == nil {
		err = r.require(ctx, node, nfs.MayModify)
	}
	if errors.Is(err, syscall.EACCES) {
		// ACCESS does not say why. A WRITE of no bytes does, and changes nothing (RFC 1813 §3.3.7).
		if _, why := r.handles.Write(ctx, node.Handle, nil, 0, true); errors.Is(why, syscall.EROFS) {
			err = why
		}
	}
	if err != nil {
		return nil, err
	}
	return r.handles.Open(ctx, node, os.O_WRONLY), nil
}

func (r remote) CreateTemp(ctx context.Context, temp Path, perm fs.FileMode) (*file, tempFile, error) {
	made, err := r.at(ctx, temp, func(name nfs.Name) (nfs.Node, error) { return r.create(ctx, name, perm) })
	if err != nil {
		return nil, nil, err
	}
	return made, &newFile{r.handles.Open(ctx, nfs.Node{Handle: made.handle}, os.O_WRONLY), ctx, r.client, r.server}, nil
}

// create makes a file whose name is random. It waits a little for the reply after a cancellation, because the server
// could run an abandoned CREATE after the REMOVE that is meant to undo it.
func (r remote) create(ctx context.Context, name nfs.Name, perm fs.FileMode) (nfs.Node, error) {
	if err := ctx.Err(); err != nil {
		return nfs.Node{}, err
	}
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(createGrace, cancel) })()
	node, err := r.handles.Create(longer, name, perm)
	return r.acceptOwn(ctx, name, node, err, func(found nfs.Node) bool { return found.Attr.Mode.IsRegular() && found.Attr.Size == 0 })
}

// acceptOwn takes the result of a call that makes a random name. Nobody else knows that name, so EEXIST means that the call
// made the file, and was sent again after the server had restarted.
func (r remote) acceptOwn(ctx context.Context, name nfs.Name, made nfs.Node, err error, isOwn func(nfs.Node) bool) (nfs.Node, error) {
	if !errors.Is(err, syscall.EEXIST) {
		return made, err
	}
	if made, err = r.handles.Lookup(ctx, name); err == nil && !isOwn(made) {
		err = syscall.EEXIST
	}
	return made, err
}

func (r remote) Mkdir(ctx context.Context, p Path, perm fs.FileMode) (*file, error) {
	if isKnown(p.parent) {
		return r.at(ctx, p, func(name nfs.Name) (nfs.Node, error) { return r.handles.Mkdir(ctx, name, perm) })
	}
	if err := r.client.Mkdir(ctx, p.Name, perm); err != nil { // An operand can end in a slash or in dots.
		return nil, err
	}
	return p.stat(ctx, false)
}

func (r remote) Symlink(ctx context.Context, text string, p Path) (*file, error) {
	return r.at(ctx, p, func(name nfs.Name) (nfs.Node, error) {
		node, err := r.handles.Symlink(ctx, text, name)
		return r.acceptOwn(ctx, name, node, err, func(found nfs.Node) bool { return found.Attr.Mode.Type() == fs.ModeSymlink })
	})
}

func (r remote) Link(ctx context.Context, first, p Path) error {
	handle, err := r.handle(ctx, first)
	if err != nil {
		return err
	}
	name, err := r.name(ctx, p)
	if err != nil {
		return err
	}
	err = r.handles.Link(ctx, handle, name)
	_, err = r.acceptOwn(ctx, name, nfs.Node{}, err, func(found nfs.Node) bool { return found.Handle == handle })
	return err
}

// Rename can also move a file to another directory, if to has the handle of that.
func (r remote) Rename(ctx context.Context, from, to Path) error {
	oldName, err := r.name(ctx, from)
	if err != nil {
		return err
	}
	newName := nfs.Name{Dir: cmp.Or(to.parent, oldName.Dir), Base: path.Base(to.Name)}
	err = r.handles.Rename(ctx, oldName, newName)
	if errors.Is(err, syscall.ENOENT) { // A RENAME that is sent again after a restart fails, though it has worked.
		if now, lookupErr := r.handles.Lookup(ctx, newName); lookupErr == nil && now.Handle == from.handle {
			return nil
		}
	}
	return err
}

func (r remote) Remove(ctx context.Context, p Path) error {
	name, err := r.name(ctx, p)
	if err != nil {
		return err
	}
	return r.handles.Remove(ctx, name)
}

// unlink removes a file or an empty directory. One that has gone since it was found is no error: another client has
// removed it, or this call has, and was sent again.
func (r remote) unlink(ctx context.Context, f *file) error {
	name, err := r.name(ctx, f.Path)
	if err != nil {
		return err
	}
	remove := r.handles.Remove
	if f.info.IsDir() {
		remove = r.handles.Rmdir
	}
	if err := remove(ctx, name); !errors.Is(err, syscall.ENOENT) {
		return err
	}
	return nil
}

func (r remote) change(ctx context.Context, f *file, to change) error {
	handle, err := r.handle(ctx, f.Path)
	if err != nil {
		return err
	}
	if r.client.Version() == nfs.Version3 {
		// The library refuses a time that NFSv3 cannot express, where the kernel's client takes the nearest.
		to.clampTimes(0, math.MaxUint32)
	}
	return r.handles.Setattr(ctx, handle, nfs.Change{UID: to.uid, GID: to.gid, Mode: to.mode, Atime: to.atime, Mtime: to.mtime})
}

func attrOf(info fs.FileInfo) *nfs.Attr {
	attr, ok := info.Sys().(*nfs.Attr)
	if !ok {
		panic("fileops: a remote file has no attributes")
	}
	return attr
}

func (r remote) inode(info fs.FileInfo) inode {
	attr := attrOf(info)
	return inode{
		id:    identity{r.server, attr.FSID, attr.FileID},
		links: uint64(attr.Nlink), owner: owner{attr.UID, attr.GID}, used: attr.Used,
		atime: attr.Atime, ctime: attr.Ctime,
	}
}

// confine has nothing to do on a server, where a call by handle follows no link.
func (remote) confine(dir Path) (Path, func(), error) { return dir, func() {}, nil }

package copier

import (
	"context"
	"io"
	"io/fs"
	"math"
	"path"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// Remote returns the file system of a client. Clients of one server must be given the same server name,
// so that a copy between them can tell a file from itself.
func Remote(client *nfs.Client, server string) FS { return remote{client, server} }

type remote struct {
	*nfs.Client
	server string
}

func (r remote) OpenFile(ctx context.Context, name string, flag int, perm fs.FileMode) (io.ReadWriteCloser, error) {
	f, err := r.Client.OpenFile(ctx, name, flag, perm)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (r remote) Chtimes(ctx context.Context, name string, atime, mtime time.Time) error {
	return r.Client.Chtimes(ctx, name, clamp(atime), clamp(mtime))
}

func (r remote) Lchtimes(ctx context.Context, name string, atime, mtime time.Time) error {
	dirName, base := path.Split(name)
	dir, err := r.Open(ctx, dirName+".")
	if err != nil {
		return err
	}
	defer dir.Close()
	link, err := r.Handles().Lookup(ctx, nfs.Name{Dir: dir.Handle(), Base: base})
	if err != nil {
		return err
	}
	return r.Handles().Setattr(ctx, link.Handle, nfs.Change{Atime: clamp(atime), Mtime: clamp(mtime)})
}

// clamp returns the nearest time that NFSv3 can express, as the kernel's client does. The library refuses any other.
func clamp(t time.Time) time.Time {
	if seconds := min(max(t.Unix(), 0), math.MaxUint32); seconds != t.Unix() {
		return time.Unix(seconds, 0)
	}
	return t
}

func (r remote) inode(info fs.FileInfo) inode {
	attr, ok := info.Sys().(*nfs.Attr)
	if !ok {
		panic("copier: a remote file has no attributes")
	}
	return inode{
		id:    identity{r.server, attr.FSID, attr.FileID},
		links: uint64(attr.Nlink), uid: int(attr.UID), gid: int(attr.GID), atime: attr.Atime,
	}
}

// confine cannot enforce anything on a server, which has no os.Root. The tree relies on the walk, which follows no
// link.
func (remote) confine(dir Path) (Path, func(), error) { return dir, func() {}, nil }

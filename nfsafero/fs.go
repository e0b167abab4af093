// Package nfsafero presents an [nfs.Client] as a writable [afero.Fs], which behaves as [afero.OsFs] does.
//
// Paths are those of package nfs: "/" and "." are both the client's root. A refusal by the server is a bare
// [syscall.Errno] inside a [*fs.PathError] or an [*os.LinkError], so [os.IsNotExist] and its kin accept it.
//
// NFS differs from a local disk in three ways. A write can fail as late as Close or Sync, so check their errors.
// A file that is removed while it is open can give ESTALE. O_APPEND is not atomic between clients.
package nfsafero

import (
	"context"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/afero"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// An Fs is an [afero.Fs] and an [afero.Symlinker]. Its methods, and those of its files, may be called concurrently.
type Fs struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Umask has the permissions that new files and directories do not get. Code that is written for afero asks for
	// 0o666 or 0o777, and counts on a umask. [New] sets 0o022. Change it before the Fs is used.
	Umask fs.FileMode

	ctx    context.Context
	client *nfs.Client
}

var (
	_ afero.Fs        = (*Fs)(nil)
	_ afero.Symlinker = (*Fs)(nil)
)

// New returns the tree of client as an Fs. The context governs all calls of the Fs and of its files, and may carry their
// credential. New makes no call, so each request can have an Fs of its own. The caller still closes the client.
func New(ctx context.Context, client *nfs.Client) *Fs {
	return &Fs{Umask: 0o022, ctx: ctx, client: client}
}

// Name returns "nfsafero".
func (*Fs) Name() string { return "nfsafero" }

func (f *Fs) masked(perm fs.FileMode) fs.FileMode { return perm &^ f.Umask.Perm() }

// Create is like [os.Create].
func (f *Fs) Create(name string) (afero.File, error) {
	return f.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
}

// Open is like [os.Open].
func (f *Fs) Open(name string) (afero.File, error) { return f.OpenFile(name, os.O_RDONLY, 0) }

// OpenFile is like [os.OpenFile]. The file is also an [fs.ReadDirFile], and [io.Copy] to or from it keeps several calls
// in flight.
func (f *Fs) OpenFile(name string, flag int, perm fs.FileMode) (afero.File, error) {
	opened, err := f.client.OpenFile(f.ctx, name, flag, f.masked(perm))
	if err != nil {
		return nil, osError(err)
	}
	return file{opened}, nil
}

// Mkdir is like [os.Mkdir].
func (f *Fs) Mkdir(name string, perm fs.FileMode) error {
	return osError(f.client.Mkdir(f.ctx, name, f.masked(perm)))
}

// MkdirAll is like [os.MkdirAll].
func (f *Fs) MkdirAll(name string, perm fs.FileMode) error {
	return osError(f.client.MkdirAll(f.ctx, name, f.masked(perm)))
}

// Remove is like [os.Remove].
func (f *Fs) Remove(name string) error { return osError(f.client.Remove(f.ctx, name)) }

// RemoveAll is like [os.RemoveAll], but refuses the root.
func (f *Fs) RemoveAll(name string) error { return osError(f.client.RemoveAll(f.ctx, name)) }

// Rename is like [os.Rename].
func (f *Fs) Rename(oldname, newname string) error {
	return osError(f.client.Rename(f.ctx, oldname, newname))
}

// Stat is like [os.Stat], but the Sys method of its result returns an [*nfs.Attr].
func (f *Fs) Stat(name string) (fs.FileInfo, error) { return osResult(f.client.Stat(f.ctx, name)) }

// Chmod is like [os.Chmod].
func (f *Fs) Chmod(name string, mode fs.FileMode) error {
	return osError(f.client.Chmod(f.ctx, name, mode))
}

// Chown is like [os.Chown].
func (f *Fs) Chown(name string, uid, gid int) error {
	return osError(f.client.Chown(f.ctx, name, uid, gid))
}

// Chtimes is like [os.Chtimes].
func (f *Fs) Chtimes(name string, atime, mtime time.Time) error {
	return osError(f.client.Chtimes(f.ctx, name, atime, mtime))
}

// LstatIfPossible is like [os.Lstat]. It always reports true.
func (f *Fs) LstatIfPossible(name string) (fs.FileInfo, bool, error) {
	info, err := f.client.Lstat(f.ctx, name)
	return info, true, osError(err)
}

// SymlinkIfPossible is like [os.Symlink].
func (f *Fs) SymlinkIfPossible(target, newname string) error {
	return osError(f.client.Symlink(f.ctx, target, newname))
}

// ReadlinkIfPossible is like [os.Readlink].
func (f *Fs) ReadlinkIfPossible(name string) (string, error) {
	return osResult(f.client.Readlink(f.ctx, name))
}

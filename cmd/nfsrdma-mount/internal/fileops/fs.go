package fileops

import (
	"context"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// An FS is one side of a copy. Its methods follow package os, and their reads and writes end with ctx.
// Those that take a file, and not a Path, need no lookup on a server.
type FS interface {
	Stat(ctx context.Context, p Path) (fs.FileInfo, error)
	Lstat(ctx context.Context, p Path) (fs.FileInfo, error)
	ReadDir(ctx context.Context, dir *file) ([]fs.DirEntry, error)
	Readlink(ctx context.Context, link *file) (string, error)
	Open(ctx context.Context, f *file) (io.ReadCloser, error)
	// OpenForWriting opens a file that exists. The flag is zero or O_TRUNC.
	OpenForWriting(ctx context.Context, f *file, flag int) (io.WriteCloser, error)

	// CreateTemp makes a regular file. Like Symlink and Link, it needs a random name, which nobody else can have chosen.
	CreateTemp(ctx context.Context, temp Path, perm fs.FileMode) (*file, tempFile, error)
	Mkdir(ctx context.Context, p Path, perm fs.FileMode) (*file, error)
	Symlink(ctx context.Context, text string, p Path) (*file, error)
	Link(ctx context.Context, first, p Path) error
	// Rename gives a file another name in the same directory.
	Rename(ctx context.Context, from, to Path) error
	Remove(ctx context.Context, p Path) error

	// firstEntries returns up to n entries of dir, in any order.
	firstEntries(ctx context.Context, dir *file, n int) ([]fs.DirEntry, error)
	// change sets attributes of f, which may be a symbolic link. It sets nothing else if the owner is refused.
	change(ctx context.Context, f *file, to change) error
	// inode extracts the details that depend on the file system from a FileInfo that this FS returned.
	inode(fs.FileInfo) inode
	// confine returns a path for dir that nothing below it can lead out of, and a function that releases it.
	confine(dir Path) (top Path, release func(), err error)
}

// An identity tells one file from every other.
type identity struct {
	server       string
	device, file uint64
}

type inode struct {
	owner
	id    identity
	links uint64
	// used is the storage that the file takes, in bytes.
	used         int64
	atime, ctime time.Time
}

// A Path is a file on one side of a copy.
type Path struct {
	FS   FS
	Name string
	// Label is what the user calls it.
	Label string
	// Base is the name that a source gets in a target directory. The root of an export has one, but not in Name.
	Base string
	// Follow, if set, returns where the path leads if it is a symbolic link, and else the same file.
	// An operand on a server needs it, because a link there may lead out of what FS can reach.
	Follow func() (Path, error)

	// On a server, handle is that of the file and parent that of its directory, once they are known. They take the
	// place of Name, which costs a call for each directory in it.
	handle, parent nfs.Handle
}

// child returns the path of an entry of p. It does not clean the result, because only the file system knows what
// "link/.." means.
func (p Path) child(name string) Path {
	join := func(dir string) string { return strings.TrimRight(dir, "/") + "/" + name }
	child := Path{FS: p.FS, Name: join(p.Name), Label: join(p.Label), Base: name}
	if !isDots(name) { // A server is never asked for "..", which could lead out of the export.
		child.parent = p.handle
	}
	return child
}

func isDots(name string) bool { return name == "." || name == ".." }

// beside returns the name of another entry of the directory that holds p.
func (p Path) beside(name string) string {
	dir := strings.TrimRight(p.Name, "/")
	return dir[:strings.LastIndexByte(dir, '/')+1] + name
}

// directory returns the directory that holds p.
func (p Path) directory() Path {
	return Path{FS: p.FS, Name: p.beside("."), Label: path.Dir(p.Label)}
}

func (p Path) hasTrailingSlash() bool { return strings.HasSuffix(p.Name, "/") }

// A file is a Path that exists.
type file struct {
	Path
	info fs.FileInfo
}

// with returns the file at p that info describes.
func (p Path) with(info fs.FileInfo) *file {
	p.handle = handleOf(info)
	return &file{p, info}
}

func (p Path) stat(ctx context.Context, follow bool) (*file, error) {
	if follow && p.Follow != nil {
		end, err := p.Follow()
		if err != nil {
			return nil, err
		}
		p = end
	}
	stat := p.FS.Lstat
	if follow {
		stat = p.FS.Stat
	}
	info, err := stat(ctx, p)
	if err != nil {
		return nil, err
	}
	return p.with(info), nil
}

func (f *file) inode() inode { return f.FS.inode(f.info) }

func (f *file) isLink() bool { return f.info.Mode().Type() == fs.ModeSymlink }

func (f *file) is(other *file) bool { return f.inode().id == other.inode().id }

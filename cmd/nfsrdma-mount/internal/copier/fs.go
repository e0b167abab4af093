package copier

import (
	"context"
	"io"
	"io/fs"
	"strings"
	"time"
)

// An FS is one side of a copy. Its methods follow package os.
type FS interface {
	Stat(ctx context.Context, name string) (fs.FileInfo, error)
	Lstat(ctx context.Context, name string) (fs.FileInfo, error)
	ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error)
	Readlink(ctx context.Context, name string) (string, error)
	// OpenFile opens a file whose reads and writes end with ctx.
	OpenFile(ctx context.Context, name string, flag int, perm fs.FileMode) (io.ReadWriteCloser, error)

	Mkdir(ctx context.Context, name string, perm fs.FileMode) error
	Symlink(ctx context.Context, text, name string) error
	Link(ctx context.Context, oldName, newName string) error
	Rename(ctx context.Context, oldName, newName string) error
	Remove(ctx context.Context, name string) error
	Chmod(ctx context.Context, name string, mode fs.FileMode) error
	Chown(ctx context.Context, name string, uid, gid int) error
	Chtimes(ctx context.Context, name string, atime, mtime time.Time) error
	// Lchown and Lchtimes change a symbolic link itself.
	Lchown(ctx context.Context, name string, uid, gid int) error
	Lchtimes(ctx context.Context, name string, atime, mtime time.Time) error

	// inode extracts the details that depend on the file system from a FileInfo that this FS returned.
	inode(fs.FileInfo) inode
	// confine returns dir as the top of a tree to write into, and a function that releases it.
	confine(dir Path) (top Path, release func(), err error)
}

// An identity tells one file from every other.
type identity struct {
	server       string
	device, file uint64
}

type inode struct {
	id       identity
	links    uint64
	uid, gid int
	atime    time.Time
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
}

// child returns the path of an entry of p. It does not clean the result, because only the file system knows what
// "link/.." means.
func (p Path) child(name string) Path {
	join := func(dir string) string { return strings.TrimRight(dir, "/") + "/" + name }
	return Path{FS: p.FS, Name: join(p.Name), Label: join(p.Label), Base: name}
}

// beside returns the name of another entry of the directory that holds p.
func (p Path) beside(name string) string {
	dir := strings.TrimRight(p.Name, "/")
	return dir[:strings.LastIndexByte(dir, '/')+1] + name
}

func (p Path) hasTrailingSlash() bool { return strings.HasSuffix(p.Name, "/") }

// A file is a Path that exists.
type file struct {
	Path
	info fs.FileInfo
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
	info, err := stat(ctx, p.Name)
	if err != nil {
		return nil, err
	}
	return &file{p, info}, nil
}

func (f *file) inode() inode { return f.FS.inode(f.info) }

func (f *file) isLink() bool { return f.info.Mode().Type() == fs.ModeSymlink }

func (f *file) is(other *file) bool { return f.inode().id == other.inode().id }

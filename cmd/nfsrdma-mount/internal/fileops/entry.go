package fileops

import (
	"context"
	"errors"
	"strings"
	"syscall"
)

var (
	errDots          = errors.New("its last name is '.' or '..'")
	errExportRoot    = errors.New("it is the root of an export")
	errLinkWithSlash = errors.New("it is a symbolic link; leave out the slash to name the link itself")
	errLocal         = errors.New("it is a local path; write SERVER:/PATH or nfs://SERVER/PATH")
	errWildcard      = errors.New("no file has that name, and '*' is not expanded on a server")
)

// findEntry returns the file that an operand of rm or mv names in its directory, and the server that has it. It follows
// no link at the end of p, even before a slash.
func findEntry(ctx context.Context, p Path) (*file, remote, error) {
	server, isRemote := p.FS.(remote)
	slash := p.hasTrailingSlash()
	switch p.Name = strings.TrimRight(p.Name, "/"); {
	case !isRemote:
		return nil, server, errLocal
	case p.Name == ".":
		return nil, server, errExportRoot
	case isDots(p.Base):
		return nil, server, errDots
	}
	var f *file
	dir, err := p.directory().stat(ctx, true)
	if err == nil {
		p.parent = dir.handle
		f, err = p.stat(ctx, false)
	}
	switch {
	case isMissing(err) && strings.Contains(p.Name, "*"): // Or rm -f would succeed, and leave all that the user meant.
		err = errWildcard
	case err != nil:
	case f.info.IsDir() && !f.sharesFileSystem(dir):
		err = errExportRoot
	case slash && f.isLink():
		err = errLinkWithSlash
	case slash && !f.info.IsDir():
		err = syscall.ENOTDIR
	}
	return f, server, err
}

func (f *file) sharesFileSystem(other *file) bool {
	a, b := f.inode().id, other.inode().id
	return a.server == b.server && a.device == b.device
}

// isMissing reports whether err says that a path names no file.
func isMissing(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR)
}

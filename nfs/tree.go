package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
)

const (
	// maxDepth is the most levels that RemoveAll goes down: as many as the longest path can name.
	maxDepth = maxPath / 2
	// maxPasses bounds how often it goes through a directory whose names keep coming back.
	maxPasses = 64
)

// MkdirAll makes a directory and any of its parents that are missing. One that exists already is no error.
func (c *Client) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	switch at, err := c.walk(ctx, name, followLast); {
	case err == nil && at.Attr.Mode.IsDir():
		return nil
	case err == nil:
		return pathError("mkdir", name, syscall.ENOTDIR)
	case !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.ELOOP):
		return pathError("mkdir", name, err)
	}
	if i := strings.LastIndex(strings.TrimRight(name, "/"), "/"); i > 0 {
		if err := c.MkdirAll(ctx, name[:i], perm); err != nil {
			return err
		}
	}
	err := c.Mkdir(ctx, name, perm)
	if err != nil && c.isDir(ctx, name) { // Another has made it, or the name ends in a dot.
		return nil
	}
	return err
}

func (c *Client) isDir(ctx context.Context, name string) bool {
	at, err := c.walk(ctx, name, lookUpLast)
	return err == nil && at.Attr.Mode.IsDir()
}

// RemoveAll removes a file, or a directory with all that it holds, and follows no symbolic link in doing so. It
// removes what it can and returns the first error. A name that does not exist is no error; the root, and a name that
// ends in "." or "..", is EINVAL.
func (c *Client) RemoveAll(ctx context.Context, name string) error {
	if name == "." || strings.HasSuffix(name, "/.") {
		return pathError("removeall", name, syscall.EINVAL)
	}
	at, err := c.walk(ctx, name, skipLast)
	if err != nil {
		return pathError("removeall", name, unlessGone(err))
	}
	return c.Handles().removeTree(ctx, at.name, strings.TrimRight(name, "/"), 0)
}

// removeTree removes name, which its errors call path.
func (h Handles) removeTree(ctx context.Context, name Name, path string, depth int) error {
	err := unlessGone(h.Remove(ctx, name))
	if !refused(err) {
		return pathError("removeall", cmp.Or(path, "/"), err)
	}
	switch node, lookupErr := h.Lookup(ctx, name); {
	case lookupErr != nil:
		err = unlessGone(lookupErr)
	case !node.Attr.Mode.IsDir():
	case depth == maxDepth:
		err = fmt.Errorf("%w: over %d levels of directories", syscall.ENAMETOOLONG, maxDepth)
	default:
		return h.removeDir(ctx, name, node.Handle, path, depth)
	}
	return pathError("removeall", path, err)
}

// removeDir goes through a directory for as long as that removes something, since a removal can shift the cookies.
func (h Handles) removeDir(ctx context.Context, name Name, dir Handle, path string, depth int) error {
	for pass := 1; ; pass++ {
		removed, inside := h.removeEntries(ctx, dir, path, depth)
		if inside != nil && !refused(inside) {
			return inside
		}
		err := unlessGone(h.Rmdir(ctx, name))
		if err == nil {
			return nil
		}
		if !removed || pass == maxPasses || !refused(err) {
			return cmp.Or(inside, pathError("removeall", path, err))
		}
	}
}

// removeEntries goes through dir once. It carries on after a refusal, but after no other error.
func (h Handles) removeEntries(ctx context.Context, dir Handle, path string, depth int) (removed bool, first error) {
	for l := (listing{handles: h, dir: dir}); !l.EOF; {
		if err := l.nextPage(ctx); err != nil {
			return removed, worse(first, pathError("removeall", path, err))
		}
		for _, e := range l.page {
			if isDots(e.Name) {
				continue
			}
			err := h.removeTree(ctx, Name{dir, e.Name}, path+"/"+e.Name, depth+1)
			if first = worse(first, err); err != nil && !refused(err) {
				return removed, first
			}
			removed = removed || err == nil
		}
	}
	return removed, first
}

// worse returns the first of two errors, unless the next is more than a refusal.
func worse(first, next error) error {
	if next != nil && !refused(next) {
		return next
	}
	return cmp.Or(first, next)
}

func unlessGone(err error) error {
	if errors.Is(err, syscall.ENOENT) {
		return nil
	}
	return err
}

package nfs

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// This file does the most common work on a path in one call, where the protocol can. Whatever is unusual, such as a
// symbolic link, is left to the code that takes one step at a time. So are most refusals, which that code words exactly.

// maxSmallFile is the most that ReadFile asks for before it knows the size.
const maxSmallFile = 128 << 10

// A pathProtocol is a protocol that can follow several names from a directory, and work on what it finds, in one call.
type pathProtocol interface {
	maxNames() int
	// lookupPath returns the last name's directory even if that name is missing.
	lookupPath(ctx context.Context, dir Handle, names []string) (parent Handle, _ Node, _ error)
	// readPath reads the start of a file, if the caller may open it for reading.
	readPath(ctx context.Context, dir Handle, names []string, p []byte) (Handle, ReadResult, error)
	// writePath makes or empties a file, and writes p. whole is whether all of p is stable.
	writePath(ctx context.Context, dir Handle, names []string, p []byte, perm fs.FileMode) (_ Handle, whole bool, _ error)
}

// plainNames returns the names of a path that one call can follow, or nil.
func (c *Client) plainNames(path string) []string {
	if c.paths == nil || checkPath(path) != nil || c.closing.Load() {
		return nil
	}
	names := strings.Split(strings.TrimPrefix(strings.TrimLeft(path, "/"), "./"), "/")
	if len(names) > c.paths.maxNames() || slices.ContainsFunc(names, func(name string) bool {
		return name == "" || isDots(name) || len(name) > maxName
	}) {
		return nil
	}
	return names
}

// walkAtOnce is walk in one call, if it reports done. A cache needs each step, to keep it.
func (c *Client) walkAtOnce(ctx context.Context, path string, step lastStep) (at place, done bool, err error) {
	if c.cache != nil {
		return place{}, false, nil
	}
	names := c.plainNames(path)
	if len(names) < 2 {
		return place{}, false, nil
	}
	if at.name.Base = names[len(names)-1]; step == skipLast {
		names = names[:len(names)-1]
	}
	parent, node, err := c.paths.lookupPath(ctx, c.root, names)
	switch missing := errors.Is(err, syscall.ENOENT); {
	case missing && step != skipLast && parent != Handle{}:
		at.name.Dir = parent
		return at, true, err
	case err != nil:
		return place{}, missing || !refused(err), err
	case step == skipLast:
		at.name.Dir = node.Handle
		return at, node.Attr.Mode.IsDir(), nil
	}
	at.name.Dir, at.Node = parent, node
	return at, step == lookUpLast || node.Attr.Mode&fs.ModeSymlink == 0, nil
}

// readAtOnce is ReadFile in one call. It returns neither data nor an error if that cannot be done.
func (c *Client) readAtOnce(ctx context.Context, path string) ([]byte, error) {
	names := c.plainNames(path)
	if names == nil {
		return nil, nil
	}
	size := min(maxSmallFile, c.readPool.size)
	buf := c.readPool.tryGet(size)
	if buf != nil {
		defer c.readPool.put(buf)
	} else {
		buf = make([]byte, size)
	}
	mark := c.inodes.mark()
	file, result, err := c.paths.readPath(ctx, c.root, names, buf[:size])
	switch {
	case result.N > 0 && errors.Is(err, rpc.ErrProtocol): // Only a later result is spoilt, which a plain READ can do without.
		return nil, nil
	case errors.Is(err, syscall.ENOENT), err != nil && !refused(err):
		return nil, pathError("open", path, err)
	case err != nil || !result.EOF || c.writtenSince(mark, file):
		return nil, nil
	}
	return bytes.Clone(buf[:result.N]), nil
}

// writeAtOnce is WriteFile in one call, if it reports done. It must not overtake data that waits to be written, and it
// does not know the file beforehand, so it needs all to be stable. After a failure the file is opened again, which its
// mode must allow.
func (c *Client) writeAtOnce(ctx context.Context, path string, data []byte, perm fs.FileMode) (done bool, _ error) {
	if c.cache != nil || c.config.ReadOnly || perm&0o200 == 0 || len(data) > c.writePool.size || c.writePool.loans.Load() > 0 {
		return false, nil
	}
	names := c.plainNames(path)
	if names == nil {
		return false, nil
	}
	file, whole, err := c.paths.writePath(ctx, c.root, names, data, perm&^fs.ModeType)
	if ino := c.inodes.find(file); ino != nil {
		ino.changed()
	}
	if err != nil && !refused(err) {
		inUse, _ := c.inodes.snapshot() // The call may have run, and any of these may be its file.
		for _, ino := range inUse {
			ino.version.Add(1)
		}
		return true, pathError("open", path, err)
	}
	return err == nil && whole, nil
}

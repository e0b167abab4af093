package nfs

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// OpenRoot returns a client whose root is the named directory, so that its paths are walked from there. As with
// [os.Root], it stays with the directory if that is renamed. Like any client it acts as a chroot: ".." and absolute
// links do not lead out of it.
//
// It shares all else with c: the connections, the open files, the cache and the counters. It holds nothing of its own,
// so its Close and Shutdown do nothing, and it works until the client that it came from is closed.
func (c *Client) OpenRoot(ctx context.Context, name string) (root *Client, err error) {
	err = c.at(ctx, "openroot", name, followLast, func(at place) error {
		if !at.Attr.Mode.IsDir() {
			return syscall.ENOTDIR
		}
		root = &Client{clientState: c.clientState, root: at.Handle, borrowed: true}
		return nil
	})
	return root, err
}

// OpenEntry opens an entry of a listing for reading, without looking it up. The listing must come from c, or from a
// client that shares its state through [Client.OpenRoot]. The context governs all that is done with the File.
//
// It opens the file that was listed, whatever has its name by now, and gives ESTALE if that file is gone. It does not
// follow a symbolic link, but fails with ELOOP.
func (c *Client) OpenEntry(ctx context.Context, entry fs.DirEntry) (*File, error) {
	if entry == nil {
		return nil, pathError("open", "", fs.ErrInvalid)
	}
	node, err := c.nodeOfEntry(ctx, entry)
	if err == nil && c.Version() == Version3 && c.cache != nil && !c.cache.config.NoCloseToOpen {
		// No LOOKUP has renewed the attributes on which cached rights rest. This renews both.
		_, err = c.Handles().Access(ctx, node.Handle, MayRead)
	}
	var state openState
	if err == nil {
		state, err = c.openExisting(ctx, node, os.O_RDONLY)
	}
	if err != nil {
		return nil, pathError("open", entry.Name(), err)
	}
	return c.Handles().open(ctx, node, state, entry.Name(), os.O_RDONLY), nil
}

func (c *Client) nodeOfEntry(ctx context.Context, entry fs.DirEntry) (Node, error) {
	if bare, ok := entry.(bareEntry); ok {
		return Node{}, bare.err
	}
	e, ok := entry.(*listedEntry)
	switch {
	case !ok || e.client != c.clientState:
		return Node{}, fmt.Errorf("%w: the entry is not from a listing of this client", fs.ErrInvalid)
	case e.node.Handle == Handle{}: // The server listed it without its handle.
		return c.Handles().Lookup(ctx, Name{e.dir, e.name})
	}
	return e.node, nil
}

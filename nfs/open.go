package nfs

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// maxCreateRaces bounds the tries to open a name that others keep making and removing.
const maxCreateRaces = 8

// Open opens a file or a directory for reading. The context governs all that is done with the File.
func (c *Client) Open(ctx context.Context, name string) (*File, error) {
	return c.OpenFile(ctx, name, os.O_RDONLY, 0)
}

// Create opens a file for reading and writing. It empties the file, or makes it with mode 0644.
// The context governs all that is done with the File.
func (c *Client) Create(ctx context.Context, name string) (*File, error) {
	return c.OpenFile(ctx, name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o644)
}

// OpenFile opens a file with the flags of [os.OpenFile], and O_DIRECTORY, O_NOFOLLOW and O_DSYNC of package syscall.
// It ignores others. The context governs all that is done with the File.
//
// NFS cannot append: O_APPEND is atomic among the Files of one Client, but not between clients.
func (c *Client) OpenFile(ctx context.Context, name string, flag int, perm fs.FileMode) (*File, error) {
	var node Node
	var state openState
	err := c.retryStale(func() (err error) {
		node, state, err = c.open(ctx, name, flag, perm)
		return err
	})
	if err != nil {
		return nil, pathError("open", name, err)
	}
	return c.Handles().open(ctx, node, state, name, flag), nil
}

func (h Handles) open(ctx context.Context, node Node, state openState, name string, flag int) *File {
	c := h.client
	h = h.through(state)
	ino, credential := c.inodes.acquire(c.Handles(), node.Handle, name), c.Credential(ctx)
	ino.size.Store(node.Attr.Size)
	background := WithCredential(c.background, credential)
	if c.config.Sync {
		flag |= os.O_SYNC
	}
	f := &File{ctx: ctx, openFile: &openFile{name: name, flag: flag, state: state, inode: ino, offsetLock: make(chan struct{}, 1)}}
	f.writer = &writer{ino.currentFailure(credential), h, credential, background}
	f.reader = reader{ino, h}
	f.ahead.reader, f.ahead.background = &f.reader, background
	if node.Attr.Mode.IsDir() {
		f.listing = &listing{handles: h, dir: node.Handle}
	}
	return f
}

func readable(flag int) bool { return flag&os.O_WRONLY == 0 }

func writable(flag int) bool { return flag&(os.O_WRONLY|os.O_RDWR) != 0 }

// open finds or makes the file.
func (c *Client) open(ctx context.Context, name string, flag int, perm fs.FileMode) (Node, openState, error) {
	if c.config.ReadOnly && (writable(flag) || flag&os.O_TRUNC != 0) {
		return Node{}, nil, syscall.EROFS
	}
	step := followLast
	if flag&syscall.O_NOFOLLOW != 0 {
		step = lookUpLast
	}
	if flag&os.O_CREATE != 0 {
		switch {
		case flag&syscall.O_DIRECTORY != 0:
			return Node{}, nil, syscall.EINVAL
		case flag&os.O_EXCL != 0:
			return c.openExclusive(ctx, name, flag, perm)
		case strings.HasSuffix(name, "/"):
			_, err := c.walk(ctx, name, skipLast)
			return Node{}, nil, cmp.Or[error](err, syscall.EISDIR)
		case step == followLast:
			step = createLast
		}
	}
	return c.openOrCreate(ctx, name, step, flag, perm)
}

func (c *Client) openOrCreate(
	ctx context.Context, name string, step lastStep, flag int, perm fs.FileMode,
) (node Node, state openState, err error) {
	t := trustDirs
	if c.cache != nil && c.cache.config.NoCloseToOpen {
		t = trustAttrs
	}
	for try := range maxCreateRaces {
		var at place
		at, err = c.walkTrusting(ctx, name, step, t)
		switch {
		case err == nil:
			state, err = c.openExisting(ctx, at.Node, flag)
			if try == 0 && c.Version() != Version3 && errors.Is(err, syscall.ESTALE) {
				continue // Another file may have been given the name while the OPEN waited for a recall.
			}
			return at.Node, state, err
		case flag&os.O_CREATE == 0 || at.name.Base == "":
			return Node{}, nil, err
		}
		if node, state, err = c.Handles().createAndOpen(ctx, at.name, fileToOpen(flag, perm)); !errors.Is(err, syscall.EEXIST) {
			break
		}
	}
	return node, state, err
}

func (c *Client) openExclusive(ctx context.Context, name string, flag int, perm fs.FileMode) (Node, openState, error) {
	at, err := c.walk(ctx, name, skipLast)
	switch {
	case err != nil:
		return Node{}, nil, err
	case at.name.Base == "":
		return Node{}, nil, syscall.EEXIST
	case at.slash:
		return Node{}, nil, syscall.EISDIR
	}
	return c.Handles().createAndOpen(ctx, at.name, fileToOpen(flag, perm))
}

func fileToOpen(flag int, perm fs.FileMode) newFile {
	return newFile{mode: perm &^ fs.ModeType, exclusive: flag&os.O_EXCL != 0, keepOpen: true, flag: flag}
}

// openExisting checks permission, opens the file on a server that has opens, and truncates.
func (c *Client) openExisting(ctx context.Context, node Node, flag int) (state openState, err error) {
	h, regular := c.Handles(), node.Attr.Mode.IsRegular()
	if !regular || c.Version() == Version3 || flag&syscall.O_DIRECTORY != 0 {
		err = c.mayOpen(ctx, node, flag)
	} else {
		var granted Rights
		granted, state, err = h.protocol.openFile(ctx, node.Handle, flag)
		if want := rightsToOpen(flag); err == nil && granted&want != want {
			err = syscall.EACCES
		}
		h = h.through(state)
	}
	if err == nil && regular && flag&os.O_TRUNC != 0 {
		err = h.Setattr(ctx, node.Handle, Change{Size: new(int64(0))})
	}
	if err != nil && state != nil {
		state.Release()
	}
	return state, err
}

func rightsToOpen(flag int) (want Rights) {
	if readable(flag) {
		want |= MayRead
	}
	if writable(flag) || flag&os.O_TRUNC != 0 {
		want |= MayModify
	}
	return want
}

// mayOpen makes the checks of an open without one.
func (c *Client) mayOpen(ctx context.Context, node Node, flag int) error {
	want := rightsToOpen(flag)
	switch mode := node.Attr.Mode; {
	case !mode.IsDir() && flag&syscall.O_DIRECTORY != 0:
		return syscall.ENOTDIR
	case mode&fs.ModeSymlink != 0:
		return syscall.ELOOP
	case mode.IsDir() && (want != MayRead || flag&os.O_CREATE != 0):
		return syscall.EISDIR
	}
	granted, err := c.trusting(trustDirs).Access(ctx, node.Handle, want)
	if err == nil && granted != want {
		return syscall.EACCES
	}
	return err
}

// maxTrustedSize is the most that ReadFile allocates on the server's word, before any data has come.
const maxTrustedSize = 64 << 20

// ReadFile returns the contents of a file.
func (c *Client) ReadFile(ctx context.Context, name string) ([]byte, error) {
	if data, err := c.readAtOnce(ctx, name); data != nil || err != nil {
		return data, err
	}
	if c.paths == nil && c.cache != nil && !c.cache.config.NoNames && c.cache.config.DirMax > 0 {
		// Only a call with no answer ends the matter. The open finds out whether any other failure is the cache's.
		switch data, err := c.readWithoutOpen(ctx, name); {
		case data != nil:
			return data, nil
		case errors.Is(err, rpc.ErrNotSent) || errors.Is(err, rpc.ErrMayHaveRun):
			return nil, pathError("open", name, err)
		}
	}
	var data []byte
	err := c.retryStale(func() (err error) {
		data, err = c.openAndRead(ctx, name)
		return err
	})
	return data, err
}

func (c *Client) openAndRead(ctx context.Context, name string) ([]byte, error) {
	f, err := c.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := []byte{}
	for err == nil {
		// One byte more than is left finds the end without another call.
		left := max(f.inode.size.Load()-int64(len(data)), pageSize)
		data = slices.Grow(data, int(min(left, max(int64(len(data)), maxTrustedSize)))+1)
		var n int
		n, err = f.ReadAt(data[len(data):cap(data)], int64(len(data)))
		data = data[:len(data)+n]
	}
	return data, withoutEOF(err)
}

// readWithoutOpen reads a small file in one READ, whose reply does the work of an open: its attributes show that the
// file still has the cached name, and its success shows the right to read. It returns nil if it cannot tell.
func (c *Client) readWithoutOpen(ctx context.Context, name string) ([]byte, error) {
	at, err := c.walkTrusting(ctx, name, lookUpLast, trustNames)
	was := at.Attr
	readSize, _ := c.Sizes()
	if err != nil || !was.Mode.IsRegular() || was.Size >= int64(readSize) || c.closing.Load() ||
		c.Handles().UnflushedEnd(at.Handle) > 0 {
		return nil, err
	}
	if !readProvesRight(was.Mode) {
		if err := c.mayOpen(ctx, at.Node, os.O_RDONLY); err != nil {
			return nil, err
		}
	}
	var now Attr
	data := make([]byte, was.Size+1)
	res, err := c.Handles().ObserveAttrs(func(file Node, _ time.Time) { now = file.Attr }).Read(ctx, at.Handle, data, 0)
	same := now.Ctime.Equal(was.Ctime) && now.Nlink == was.Nlink && now.Mode == was.Mode && now.FileID == was.FileID
	if err != nil || !same || now.Nlink == 0 || int64(res.N) != now.Size || res.N == len(data) {
		return nil, err
	}
	return data[:res.N], nil
}

// readProvesRight reports whether a READ of a file with this mode succeeds only for those who may read it. Servers let
// the owner read whatever the mode, and anyone who may execute, as an ACL can allow unless the mode rules it out.
func readProvesRight(mode fs.FileMode) bool { return mode&0o411 == 0o400 }

// WriteFile empties a file, or makes it with perm, and writes data. If it returns nil, data is on stable storage.
func (c *Client) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	if done, err := c.writeAtOnce(ctx, name, data, perm); done {
		return err
	}
	f, err := c.OpenFile(ctx, name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, perm)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return cmp.Or(err, f.Close())
}

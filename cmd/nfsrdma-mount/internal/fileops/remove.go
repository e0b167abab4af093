package fileops

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"sync/atomic"
	"syscall"
)

// A Remover holds the flags of rm.
type Remover struct {
	// Recursive removes directories, with all that they hold.
	Recursive bool
	// Force ignores an operand that does not exist.
	Force bool
	// OnError is told of each file below an operand that cannot be removed. It is called concurrently.
	OnError func(error)
}

// Remove removes a file on a server. It follows no symbolic link, and leaves the root of an export alone.
func (r Remover) Remove(ctx context.Context, p Path) error {
	f, server, err := findEntry(ctx, p)
	switch {
	case r.Force && isMissing(err):
		return nil
	case err != nil:
		return failed("remove", p, err)
	case !f.info.IsDir():
		return failed("remove", p, server.unlink(ctx, f))
	case !r.Recursive:
		return failed("remove", p, syscall.EISDIR)
	}
	// In version 4 an export can be on the same file system as the directories that lead to it. Then the only sign of
	// its root is that those are read-only, so the directory itself is tried before anything in it.
	switch err := server.unlink(ctx, f); {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EROFS):
		return failed("remove", p, errors.New("it is on a read-only file system, or is the root of an export"))
	case !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrPermission): // ErrExist covers ENOTEMPTY.
		return failed("remove", p, err)
	}
	top := &removal{server: server, dir: f, report: func(err error) {
		if ctx.Err() == nil { // A cancellation makes everything under way fail.
			r.OnError(err)
		}
	}}
	return failed("remove", p, walk(ctx, f, top, DefaultJobs, top.report))
}

// A removal is the visitor that empties one directory and then removes it.
type removal struct {
	server remote
	report func(error)
	dir    *file
	parent *removal
	// remaining counts the entries that are still there. An entry that cannot be removed keeps it above zero, so the
	// directories above that entry are neither tried nor complained of.
	remaining atomic.Int64
	readErr   error
}

// unreadable keeps the error for later, because an empty directory can be removed without being read.
func (d *removal) unreadable(err error) { d.readErr = err }

func (d *removal) listed(ctx context.Context, entries []fs.DirEntry) {
	if d.remaining.Store(int64(len(entries))); len(entries) == 0 {
		d.removeItself(ctx)
	}
}

func (d *removal) visit(ctx context.Context, f *file) {
	if err := d.server.unlink(ctx, f); err != nil {
		d.report(failed("remove", f.Path, err))
	} else {
		d.entryRemoved(ctx)
	}
}

func (*removal) visited() {}

func (d *removal) enter(_ context.Context, dir *file) (v visitor, _ error) {
	if dir.sharesFileSystem(d.dir) {
		v = &removal{server: d.server, report: d.report, dir: dir, parent: d}
	} else {
		d.report(failed("remove", dir.Path, errExportRoot))
	}
	return v, nil
}

func (d *removal) entryRemoved(ctx context.Context) {
	if d.remaining.Add(-1) == 0 {
		d.removeItself(ctx)
	}
}

func (d *removal) removeItself(ctx context.Context) {
	if err := d.server.unlink(ctx, d.dir); err != nil {
		d.report(failed("remove", d.dir.Path, cmp.Or(d.readErr, err)))
	} else if d.parent != nil {
		d.parent.entryRemoved(ctx)
	}
}

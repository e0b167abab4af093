package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/semaphore"
)

const (
	// maxDepth is the most levels that RemoveAll goes down: as many as the longest path can name.
	maxDepth = maxPath / 2
	// maxPasses bounds how often it goes through a directory whose names keep coming back.
	maxPasses = 64
	// maxRemovals is the most calls that it has in flight.
	maxRemovals = 32
)

// MkdirAll makes a directory and any of its parents that are missing. One that exists already is no error.
func (c *Client) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	return c.retryStale(func() error { return c.mkdirAll(ctx, name, perm) })
}

func (c *Client) mkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	switch at, err := c.walk(ctx, name, followLast); {
	case err == nil && at.Attr.Mode.IsDir():
		return nil
	case err == nil:
		return pathError("mkdir", name, syscall.ENOTDIR)
	case !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.ELOOP):
		return pathError("mkdir", name, err)
	}
	if i := strings.LastIndex(strings.TrimRight(name, "/"), "/"); i > 0 {
		if err := c.mkdirAll(ctx, name[:i], perm); err != nil {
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
//
// It has up to 32 calls in flight. The first error is the first in the order of the listings, but an error that is not
// the server's refusal comes before those, and stops the work.
func (c *Client) RemoveAll(ctx context.Context, name string) error {
	if name == "." || strings.HasSuffix(name, "/.") {
		return pathError("removeall", name, syscall.EINVAL)
	}
	// A cached name could lead to a tree that another client has since moved away to keep.
	at, err := c.walkTrusting(ctx, name, skipLast, trustNothing)
	if err != nil {
		return pathError("removeall", name, unlessGone(err))
	}
	r := remover{Handles: c.Handles(), workers: semaphore.NewWeighted(maxRemovals - 1)}
	return r.removeTree(ctx, at.name, strings.TrimRight(name, "/"), 0)
}

// A remover is one call of RemoveAll.
type remover struct {
	Handles
	workers *semaphore.Weighted   // the goroutines beside the caller's
	failure atomic.Pointer[error] // the first error that was not a refusal
}

// removeTree removes name, which its errors call path.
func (r *remover) removeTree(ctx context.Context, name Name, path string, depth int) error {
	err := unlessGone(r.Remove(ctx, name))
	if !refused(err) {
		return pathError("removeall", cmp.Or(path, "/"), err)
	}
	switch node, lookupErr := r.Lookup(ctx, name); {
	case lookupErr != nil:
		err = unlessGone(lookupErr)
	case !node.Attr.Mode.IsDir():
	case depth == maxDepth:
		err = fmt.Errorf("%w: over %d levels of directories", syscall.ENAMETOOLONG, maxDepth)
	default:
		return r.removeDir(ctx, name, node.Handle, path, depth)
	}
	return pathError("removeall", path, err)
}

// removeDir goes through a directory for as long as that removes something, since a removal can shift the cookies.
func (r *remover) removeDir(ctx context.Context, name Name, dir Handle, path string, depth int) error {
	for pass := 1; ; pass++ {
		removed, inside := r.removeEntries(ctx, dir, path, depth)
		if inside != nil && !refused(inside) {
			return inside
		}
		err := unlessGone(r.Rmdir(ctx, name))
		if err == nil {
			return nil
		}
		if !removed || pass == maxPasses || !refused(err) {
			return cmp.Or(inside, pathError("removeall", path, err))
		}
	}
}

// removeEntries goes through dir once. It carries on after a refusal, but after no other error.
func (r *remover) removeEntries(ctx context.Context, dir Handle, path string, depth int) (removed bool, first error) {
	for l := (listing{handles: r.Handles, dir: dir}); !l.EOF && (first == nil || refused(first)); {
		if err := l.nextPage(ctx); err != nil {
			return removed, worse(first, pathError("removeall", path, err))
		}
		for _, err := range r.removePage(ctx, &l, path, depth) {
			first, removed = worse(first, err), removed || err == nil
		}
	}
	return removed, first
}

// removePage removes the entries of the current page, and returns the outcome for each in their order. When no worker
// is free it does the work itself, so that no directory waits for a worker that its parent holds.
func (r *remover) removePage(ctx context.Context, l *listing, path string, depth int) []error {
	entries := slices.DeleteFunc(l.page, func(e Entry) bool { return isDots(e.Name) })
	errs := make([]error, len(entries))
	var running sync.WaitGroup
	defer running.Wait()
	for i := range entries {
		if failure := r.failure.Load(); failure != nil {
			errs[i] = *failure
			continue
		}
		remove := func() {
			base := entries[i].Name
			if errs[i] = r.removeTree(ctx, Name{l.dir, base}, path+"/"+base, depth+1); errs[i] != nil && !refused(errs[i]) {
				r.failure.CompareAndSwap(nil, new(errs[i]))
			}
		}
		if i == len(entries)-1 || !r.workers.TryAcquire(1) {
			remove()
			continue
		}
		running.Go(func() {
			defer r.workers.Release(1)
			remove()
		})
	}
	return errs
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

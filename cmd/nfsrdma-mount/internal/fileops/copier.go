package fileops

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	// DefaultJobs is the number of files of a tree that move at a time, unless [Copier.Jobs] says otherwise.
	DefaultJobs = 64
	// MaxJobs is the most that Jobs may be. A job holds at most three descriptors and a buffer of 256 KiB.
	MaxJobs = 1024
)

// A Copier holds the flags of a copy and the callbacks that report its progress. The callbacks may be nil, except for
// OnError, and are called concurrently.
type Copier struct {
	// Recursive copies directories, and copies symbolic links as links.
	Recursive bool
	// Preserve keeps modes, times and, where allowed, owners.
	Preserve bool
	// HardLinks keeps the hard links within each tree.
	HardLinks bool
	// NoClobber leaves existing files alone.
	NoClobber bool
	// Update leaves a file alone if it has the size of its source, and the source is no newer.
	Update bool
	// Verify reads back each file that is copied or left alone, and compares it with its source.
	Verify bool
	// DryRun changes nothing, but calls OnCopied and OnRemoved as if it did.
	DryRun bool
	// Force replaces a file that cannot be opened for writing.
	Force bool
	// Umask is taken from the mode of each new file and directory.
	Umask fs.FileMode
	// Jobs is the most files of a tree that move at a time. Zero means [DefaultJobs].
	Jobs int

	// OnStart is told of each source, with its size or -1 if that is not known ahead.
	OnStart func(source string, size int64)
	// OnBytes is told of data as it moves.
	OnBytes func(n int)
	// OnCopied is told of each finished file and each new directory.
	OnCopied func(source, target string)
	// OnRemoved is told of each temporary file that an earlier copy left, once it is gone.
	OnRemoved func(name string)
	// OnError is required. It is told of each failure, after which the copy goes on with the next file unless it has
	// [Copier.Stopped].
	OnError func(error)

	state *state
}

// state is what a Copier keeps from one source to the next.
type state struct {
	// streams holds an element for each large file that is moving.
	streams chan struct{}
	// refusals has a key of type refusal for each owner that is not worth asking for again.
	refusals sync.Map

	copied, skipped, bytes atomic.Int64
	// stopped is set once the target can take no more. The files that are under way are not cancelled, since a slow
	// server could then run a CREATE after the REMOVE that was to undo it.
	stopped atomic.Bool
}

// Totals counts the files, but not the directories, that a Copier has dealt with, and the bytes that it has moved.
type Totals struct{ Copied, Skipped, Bytes int64 }

// Totals returns the counts of all calls of Copy.
func (c *Copier) Totals() Totals {
	if c.state == nil {
		return Totals{}
	}
	return Totals{c.state.copied.Load(), c.state.skipped.Load(), c.state.bytes.Load()}
}

// errStopped ends the work that had not begun when the copy stopped. It is never reported.
var errStopped = errors.New("the target can take no more")

// Stopped reports whether the target has proved full or read-only, so that no further source is worth trying.
func (c *Copier) Stopped() bool { return c.state != nil && c.state.stopped.Load() }

// A Target is the last operand of cp. It is not for concurrent use.
type Target struct {
	path  Path
	isDir bool
	// taken maps each name that has been copied into the directory to its source.
	taken   map[string]identity
	sources []string
	// tidied holds the directories that have been searched for leftovers.
	tidied map[string]bool
}

// NewTarget checks that p can be the target for the sources, which are as the user wrote them.
func NewTarget(ctx context.Context, p Path, sources []string) (*Target, error) {
	t := &Target{path: p, sources: sources, taken: map[string]identity{}, tidied: map[string]bool{}}
	found, err := p.stat(ctx, true)
	if t.isDir = err == nil && found.info.IsDir(); t.isDir {
		t.path = found.Path
	}
	if t.isDir || len(sources) == 1 || p.isStream() {
		return t, nil
	}
	if err == nil {
		err = syscall.ENOTDIR
	}
	return nil, failed("copy several files to", p, err)
}

// Copy copies one source to or into the target. It is not for concurrent use.
func (c *Copier) Copy(ctx context.Context, source Path, target *Target) {
	if c.state == nil {
		c.state = &state{streams: make(chan struct{}, maxStreams)}
	}
	c.report(ctx, c.copyOperand(ctx, source, target))
}

func (c *Copier) copyOperand(ctx context.Context, source Path, target *Target) error {
	src, err := source.stat(ctx, !c.Recursive || source.hasTrailingSlash() || target.path.isStream())
	switch {
	case err != nil:
		return failed("stat", source, err)
	case source.hasTrailingSlash() && !src.info.IsDir():
		return failed("stat", source, syscall.ENOTDIR)
	case target.path.isStream():
		return c.copyToStream(ctx, src, target.path)
	case src.isStream() && target.isDir:
		return fmt.Errorf("standard input has no name to give it in '%s'; name the target file", target.path.Label)
	case src.info.IsDir() && !c.Recursive:
		return fmt.Errorf("-r not specified; omitting directory '%s'", source.Label)
	}
	dst, err := target.place(src)
	if err != nil {
		return err
	}
	c.start(src)
	if src.info.IsDir() {
		return c.copyTree(ctx, src, dst)
	}
	if dst.hasTrailingSlash() {
		return failed("create", dst, syscall.ENOTDIR)
	}
	follow := !src.isLink() && (!c.Recursive || !target.isDir)
	old, err := existing(ctx, dst)
	if err != nil {
		return err
	}
	if follow && old != nil && old.isLink() && !c.NoClobber {
		return c.copyThroughLink(ctx, target, src, old)
	}
	return c.copyLeafOperand(ctx, target, src, dst, old)
}

// copyLeafOperand is copyLeaf outside a tree, where no walk looks for leftovers.
func (c *Copier) copyLeafOperand(ctx context.Context, target *Target, src *file, dst Path, old *file) error {
	if old == nil || isReplaced(old) {
		if err := c.tidy(ctx, target, dst); err != nil {
			return err
		}
	}
	return c.copyLeaf(ctx, src, dst, old)
}

// place returns where src goes.
func (t *Target) place(src *file) (Path, error) {
	if !t.isDir {
		return t.path, nil
	}
	name := src.Base
	if name == "." || name == ".." || name == "/" {
		return t.path.child("."), nil
	}
	dst := t.path.child(name)
	if first, ok := t.taken[name]; ok && !src.info.IsDir() && first != src.inode().id {
		return Path{}, fmt.Errorf("will not overwrite just-created '%s' with '%s'", dst.Label, src.Label)
	}
	t.taken[name] = src.inode().id
	return dst, nil
}

// existing returns what is at p, or nil.
func existing(ctx context.Context, p Path) (*file, error) {
	old, err := p.stat(ctx, false)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return old, failed("stat", p, err)
}

func (c *Copier) start(src *file) {
	if c.OnStart == nil {
		return
	}
	size := int64(-1)
	if src.info.Mode().IsRegular() {
		size = src.info.Size()
	}
	c.OnStart(src.Label, size)
}

func (c *Copier) copied(src *file, dst Path) {
	if c.OnCopied != nil {
		c.OnCopied(src.Label, dst.Label)
	}
}

// ended reports whether the copy is to start nothing more.
func (c *Copier) ended(ctx context.Context) bool { return ctx.Err() != nil || c.Stopped() }

// report passes err to OnError, except once the copy has ended. Most of what is under way then fails for the same reason,
// and the copy must be repeated in any case.
func (c *Copier) report(ctx context.Context, err error) {
	switch {
	case err == nil || c.ended(ctx):
	case !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) && !errors.Is(err, syscall.EROFS):
		c.OnError(err)
	case c.state.stopped.CompareAndSwap(false, true): // Every further file would fail in the same way.
		c.OnError(err)
	}
}

// failed wraps err with the name by which the user knows the file. It returns nil if err is nil.
func failed(verb string, p Path, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s '%s': %w", verb, p.Label, Reason(err))
}

// Reason strips from err the operation and the path, which may be a temporary name or relative to an export.
func Reason(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return Reason(e.Err)
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return Reason(e.Err)
	}
	return err
}

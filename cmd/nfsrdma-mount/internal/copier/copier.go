// Package copier copies files and trees as cp(1) does, between this machine and NFS servers.
//
// It departs from cp(1) to keep two promises. A file is written under a temporary name and then renamed, so its
// target is never partial. And a recursive copy follows no link at a name that the source chose, so a hostile source
// cannot write outside the target.
//
// On a server it looks up only its operands, and works by handles below them. A small file takes CREATE, WRITE,
// SETATTR and RENAME to a server, and one READ from a server.
package copier

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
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
	// OnError is required. It is told of each failure, after which the copy goes on with the next file.
	OnError func(error)

	// streams holds an element for each large file that is moving.
	streams chan struct{}
	// refusals has a key of type refusal for each owner that is not worth asking for again.
	refusals *sync.Map
}

// A Target is the last operand of cp. It is not for concurrent use.
type Target struct {
	path  Path
	isDir bool
	// taken maps each name that has been copied into the directory to its source.
	taken map[string]identity
}

// NewTarget checks that p can be the target for the given number of sources.
func NewTarget(ctx context.Context, p Path, sources int) (*Target, error) {
	found, err := p.stat(ctx, true)
	if err == nil && found.info.IsDir() {
		return &Target{path: found.Path, isDir: true, taken: map[string]identity{}}, nil
	}
	if sources == 1 {
		return &Target{path: p}, nil
	}
	if err == nil {
		err = syscall.ENOTDIR
	}
	return nil, failed("copy several files to", p, err)
}

// Copy copies one source to or into the target. It is not for concurrent use.
func (c *Copier) Copy(ctx context.Context, source Path, target *Target) {
	if c.streams == nil {
		c.streams, c.refusals = make(chan struct{}, maxStreams), new(sync.Map)
	}
	c.report(ctx, c.copyOperand(ctx, source, target))
}

func (c *Copier) copyOperand(ctx context.Context, source Path, target *Target) error {
	src, err := source.stat(ctx, !c.Recursive || source.hasTrailingSlash())
	switch {
	case err != nil:
		return failed("stat", source, err)
	case source.hasTrailingSlash() && !src.info.IsDir():
		return failed("stat", source, syscall.ENOTDIR)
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
		return c.copyThroughLink(ctx, src, old)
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

// report passes err to OnError, except after a cancellation, which makes everything under way fail.
func (c *Copier) report(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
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

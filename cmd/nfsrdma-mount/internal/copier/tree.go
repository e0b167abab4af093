package copier

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
)

const (
	// maxParallel bounds the files under way, and with them the descriptors and buffers in use.
	maxParallel = 8
	// maxDepth stops a server that makes up directories without end.
	maxDepth = 256
)

// A tree is one recursive copy. One goroutine walks it and makes its directories; others copy its files.
type tree struct {
	*Copier
	top   *file // the target
	files errgroup.Group
	// unfinished holds the directories that get their attributes once their files are in, children first.
	unfinished []directory
	// linked maps each source that has several names to its first copy.
	linked map[identity]Path
}

type directory struct {
	src   *file
	dst   Path
	isNew bool
}

func (c *Copier) copyTree(ctx context.Context, src *file, dst Path) error {
	if err := refuseIntoItself(ctx, src, dst); err != nil {
		return err
	}
	dir, err := c.makeDirectory(ctx, src, dst)
	if err != nil {
		return err
	}
	top, release, err := dst.FS.confine(dst)
	if err != nil {
		return failed("open", dst, err)
	}
	defer release()
	dir.dst = top
	t := &tree{Copier: c, linked: map[identity]Path{}}
	if t.top, err = top.stat(ctx, true); err != nil {
		return failed("stat", dst, err)
	}
	t.files.SetLimit(maxParallel)
	err = t.walk(ctx, dir, 0)
	_ = t.files.Wait() // Each file reports its own error.
	for _, dir := range t.unfinished {
		c.report(ctx, c.finishDirectory(ctx, dir))
	}
	return err
}

// refuseIntoItself fails if src is dst or one of its ancestors, since such a copy would never end.
func refuseIntoItself(ctx context.Context, src *file, dst Path) error {
	at, err := dst.stat(ctx, true)
	if err == nil && at.is(src) {
		return sameFile(src, dst)
	} else if err != nil {
		at, err = Path{FS: dst.FS, Name: dst.beside(".")}.stat(ctx, true)
	}
	for depth := 0; err == nil && depth < maxDepth; depth++ {
		if at.is(src) {
			return intoItself(src, dst)
		}
		below := at
		if at, err = at.child("..").stat(ctx, true); err == nil && at.is(below) {
			break
		}
	}
	return nil
}

func intoItself(src *file, dst Path) error {
	return fmt.Errorf("cannot copy a directory, '%s', into itself, '%s'", src.Label, dst.Label)
}

// makeDirectory makes dst, or accepts a directory that is there. It never accepts a link to one.
func (c *Copier) makeDirectory(ctx context.Context, src *file, dst Path) (directory, error) {
	err := dst.FS.Mkdir(ctx, dst.Name, c.directoryMode(src)|0o700)
	if err == nil {
		c.copied(src, dst)
		return directory{src, dst, true}, nil
	}
	old, statErr := dst.stat(ctx, false)
	switch {
	case statErr != nil:
		return directory{}, failed("create directory", dst, err)
	case !old.info.IsDir():
		return directory{}, fmt.Errorf("cannot overwrite non-directory '%s' with directory '%s'", dst.Label, src.Label)
	}
	return directory{src, dst, false}, nil
}

// finishDirectory takes back the rights that filling the directory needed.
func (c *Copier) finishDirectory(ctx context.Context, dir directory) error {
	if c.Preserve {
		return preserve(ctx, dir.src, dir.dst)
	}
	return setPermissions(ctx, dir.dst, c.directoryMode(dir.src))
}

func (c *Copier) directoryMode(src *file) fs.FileMode {
	return src.info.Mode() & (fs.ModePerm | fs.ModeSticky) &^ c.Umask
}

// walk copies what is in dir. It returns only the errors that end the whole tree, and reports the others.
func (t *tree) walk(ctx context.Context, dir directory, depth int) error {
	entries, err := dir.src.FS.ReadDir(ctx, dir.src.Name)
	if errors.Is(err, syscall.ENAMETOOLONG) { // Long names would otherwise keep an endless tree short of maxDepth.
		return fmt.Errorf("giving up on '%s': the source is too deep: %w", t.top.Label, Reason(err))
	}
	t.report(ctx, failed("read directory", dir.src.Path, err))
	seen := make(map[string]bool, len(entries))
	for _, entry := range entries {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		src, err := admit(dir.src.Path, entry, seen)
		switch {
		case err != nil:
			t.report(ctx, err)
		case !src.info.IsDir():
			t.startLeaf(ctx, src, dir)
		default:
			if err := t.descend(ctx, src, dir.dst.child(src.Base), depth+1); err != nil {
				return err
			}
		}
	}
	if t.Preserve || dir.isNew && t.directoryMode(dir.src)&0o700 != 0o700 {
		t.unfinished = append(t.unfinished, dir)
	}
	return nil
}

// admit turns an entry into a source, unless its name could lead somewhere else than to a new entry of the target.
func admit(dir Path, entry fs.DirEntry, seen map[string]bool) (*file, error) {
	name := entry.Name()
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return nil, fmt.Errorf("omitting illegal name '%s' in '%s'", name, dir.Label)
	}
	if seen[name] {
		return nil, fmt.Errorf("omitting repeated name '%s' in '%s'", name, dir.Label)
	}
	seen[name] = true
	info, err := entry.Info()
	return &file{dir.child(name), info}, failed("stat", dir.child(name), err)
}

func (t *tree) descend(ctx context.Context, src *file, dst Path, depth int) error {
	if depth > maxDepth {
		// The whole tree ends here, because the directory's siblings could be endless too.
		return fmt.Errorf("giving up on '%s': the source is more than %d directories deep", t.top.Label, maxDepth)
	}
	if src.is(t.top) {
		return intoItself(src, dst)
	}
	dir, err := t.makeDirectory(ctx, src, dst)
	if err != nil {
		t.report(ctx, err)
		return nil
	}
	return t.walk(ctx, dir, depth)
}

func (t *tree) startLeaf(ctx context.Context, src *file, dir directory) {
	switch {
	case t.HardLinks && src.inode().links > 1:
		t.report(ctx, t.leaf(ctx, src, dir, t.copyOrLink))
	case src.isLink():
		// This runs on the walking goroutine, so that no link can appear between the walk's check of a name and its use
		// of it, even where the target treats two spellings as one name.
		t.report(ctx, t.leaf(ctx, src, dir, t.copyLeaf))
	default:
		t.files.Go(func() error {
			t.report(ctx, t.leaf(ctx, src, dir, t.copyLeaf))
			return nil
		})
	}
}

type leafFunc func(ctx context.Context, src *file, dst Path, old *file) error

func (t *tree) leaf(ctx context.Context, src *file, dir directory, write leafFunc) error {
	dst := dir.dst.child(src.Base)
	if dir.isNew {
		return write(ctx, src, dst, nil)
	}
	old, err := existing(ctx, dst)
	if err != nil {
		return err
	}
	return write(ctx, src, dst, old)
}

// copyOrLink copies the first name of a file, and links its other names to that copy.
func (t *tree) copyOrLink(ctx context.Context, src *file, dst Path, old *file) error {
	first, ok := t.linked[src.inode().id]
	if !ok {
		err := t.copyLeaf(ctx, src, dst, old)
		if err == nil && (old == nil || !t.NoClobber && isReplaced(old)) {
			t.linked[src.inode().id] = dst
		}
		return err
	}
	if old != nil && !isReplaced(old) {
		return t.copyLeaf(ctx, src, dst, old)
	}
	return t.put(src, dst, old, func() error {
		return replace(ctx, dst, func(temp Path) error {
			return failed("create hard link", dst, dst.FS.Link(ctx, first.Name, temp.Name))
		})
	})
}

// isReplaced reports whether a copy takes the place of old. A device or a pipe is not replaced, but written into.
func isReplaced(old *file) bool { return old.info.Mode().IsRegular() || old.isLink() }

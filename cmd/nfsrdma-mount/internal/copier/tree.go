package copier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// A tree is one recursive copy. It has three stages, and each runs many jobs at a time: the walk, which makes the
// directories and copies the files that have one name; the files that have several; and the directories' attributes.
type tree struct {
	*Copier
	top *file // the target

	mu sync.Mutex
	// linked holds the names of each source that has several.
	linked map[identity][]hardLink
	// unfinished holds, for each depth, the directories that get their attributes once their files are in.
	unfinished [maxDepth + 1][]*directory
}

// A directory is the visitor that copies one directory of a tree.
type directory struct {
	*tree
	src, dst *file
	depth    int
	isNew    bool
	// inside reaches the files of dst without passing through the directories above. It is valid until release.
	inside  Path
	release func()
}

type hardLink struct {
	src *file
	dir *directory
}

func (c *Copier) copyTree(ctx context.Context, src *file, dst Path) error {
	if err := refuseIntoItself(ctx, src, dst); err != nil {
		return err
	}
	made, isNew, err := c.makeDirectory(ctx, src, dst)
	if err != nil {
		return err
	}
	top, release, err := dst.FS.confine(made.Path)
	if err != nil {
		return failed("open", dst, err)
	}
	defer release()
	t := &tree{Copier: c, top: &file{top, made.info}, linked: map[identity][]hardLink{}}
	dir := &directory{tree: t, src: src, dst: t.top, isNew: isNew, inside: top, release: func() {}}
	dir.finishLater()
	jobs := cmp.Or(c.Jobs, DefaultJobs)
	err = walk(ctx, src, dir, jobs, func(err error) { c.report(ctx, err) })
	inParallel(ctx, jobs, slices.Collect(maps.Values(t.linked)), t.copyLinked)
	for _, level := range slices.Backward(t.unfinished[:]) { // A finished directory may not let the user through.
		inParallel(ctx, jobs, level, t.finishDirectory)
	}
	if errors.Is(err, errTooDeep) {
		return fmt.Errorf("giving up on '%s': %w", dst.Label, err)
	}
	return err
}

func inParallel[T any](ctx context.Context, jobs int, items []T, do func(context.Context, T)) {
	var group errgroup.Group
	group.SetLimit(jobs)
	for _, item := range items {
		group.Go(func() error { do(ctx, item); return nil })
	}
	_ = group.Wait() // Each item reports its own errors.
}

// refuseIntoItself fails if src is dst or one of its ancestors, since such a copy would never end.
func refuseIntoItself(ctx context.Context, src *file, dst Path) error {
	at, err := dst.stat(ctx, true)
	if err == nil && at.is(src) {
		return sameFile(src, dst)
	} else if err != nil {
		at, err = Path{FS: dst.FS, Name: dst.beside(".")}.stat(ctx, true)
	}
	if err == nil && at.inode().id.server != src.inode().id.server {
		return nil // No ancestor can be src, and on a server each would cost a walk of its own.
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
func (c *Copier) makeDirectory(ctx context.Context, src *file, dst Path) (dir *file, isNew bool, _ error) {
	dir, err := dst.FS.Mkdir(ctx, dst, c.directoryMode(src)|0o700)
	if err == nil {
		c.copied(src, dst)
		return dir, true, nil
	}
	dir, statErr := dst.stat(ctx, false)
	switch {
	case statErr != nil:
		return nil, false, failed("create directory", dst, err)
	case !dir.info.IsDir():
		return nil, false, fmt.Errorf("cannot overwrite non-directory '%s' with directory '%s'", dst.Label, src.Label)
	}
	return dir, false, nil
}

// finishLater notes d for finishDirectory, if that has anything to do.
func (d *directory) finishLater() {
	if d.Preserve || d.isNew && d.directoryMode(d.src)&0o700 != 0o700 {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.unfinished[d.depth] = append(d.unfinished[d.depth], d)
	}
}

// finishDirectory takes back the rights that filling the directory needed.
func (t *tree) finishDirectory(ctx context.Context, d *directory) {
	if t.Preserve {
		t.report(ctx, t.preserve(ctx, d.src, d.dst, nil))
	} else {
		t.report(ctx, set(ctx, d.dst, change{mode: withPermissions(d.dst, t.directoryMode(d.src))}))
	}
}

func (c *Copier) directoryMode(src *file) fs.FileMode {
	return src.info.Mode() & (fs.ModePerm | fs.ModeSticky) &^ c.Umask
}

func (d *directory) enter(ctx context.Context, src *file) (visitor, error) {
	dst := d.dst.child(src.Base)
	if src.is(d.top) {
		return nil, intoItself(src, dst)
	}
	sub := &directory{tree: d.tree, src: src, depth: d.depth + 1}
	var err error
	if sub.dst, sub.isNew, err = d.makeDirectory(ctx, src, dst); err == nil {
		sub.finishLater()
		sub.inside, sub.release, err = dst.FS.confine(sub.dst.Path)
		err = failed("open", dst, err)
	}
	if err != nil {
		d.report(ctx, err)
		return nil, nil //nolint:nilnil // The walk goes on without this directory.
	}
	return sub, nil
}

func (d *directory) visit(ctx context.Context, src *file) {
	if inode := src.inode(); d.HardLinks && inode.links > 1 {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.linked[inode.id] = append(d.linked[inode.id], hardLink{src, d})
		return
	}
	dst := d.inside.child(src.Base)
	old, err := d.existing(ctx, dst)
	if err == nil {
		err = d.copyLeaf(ctx, src, dst, old)
	}
	d.report(ctx, err)
}

func (d *directory) visited() { d.release() }

// existing returns what is at dst, an entry of d, or nil.
func (d *directory) existing(ctx context.Context, dst Path) (old *file, err error) {
	if !d.isNew {
		old, err = existing(ctx, dst)
	}
	return old, err
}

// copyLinked copies the first name of a file, and links its other names to that copy.
func (t *tree) copyLinked(ctx context.Context, names []hardLink) {
	slices.SortFunc(names, func(a, b hardLink) int { // The walk finds them in no fixed order.
		return slices.Compare(strings.Split(a.src.Name, "/"), strings.Split(b.src.Name, "/"))
	})
	var first *Path
	for _, name := range names {
		dst := name.dir.dst.child(name.src.Base)
		old, err := name.dir.existing(ctx, dst)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
		case first != nil && (old == nil || isReplaced(old)):
			err = t.put(name.src, dst, old, func() error { return makeHardLink(ctx, *first, dst) })
		default:
			err = t.copyLeaf(ctx, name.src, dst, old)
			if err == nil && (old == nil || !t.NoClobber && isReplaced(old)) {
				first = &dst
			}
		}
		t.report(ctx, err)
	}
}

func makeHardLink(ctx context.Context, first, dst Path) error {
	return replace(ctx, dst, func(temp Path) (Path, error) {
		return temp, failed("create hard link", dst, dst.FS.Link(ctx, first, temp))
	})
}

// isReplaced reports whether a copy takes the place of old. A device or a pipe is not replaced, but written into.
func isReplaced(old *file) bool { return old.info.Mode().IsRegular() || old.isLink() }

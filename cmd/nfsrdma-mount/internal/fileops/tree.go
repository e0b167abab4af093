package fileops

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
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// A tree is one recursive copy. It has three stages, and each runs many jobs at a time: the walk, which makes the
// directories and copies the files that have one name; the files that have several; and the directories' attributes.
type tree struct {
	*Copier
	// top is the target. It is nil in a dry run that would have made it.
	top *file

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
	// entries lists dst unless that is new. Once the files are done, it has only the subdirectories.
	entries atomic.Pointer[listing]
	// changed is whether the copy has touched an entry of dst, and so its times.
	changed atomic.Bool
}

type hardLink struct {
	src *file
	dir *directory
	// listed is what the listing of dir had under the name, or nil.
	listed *file
}

func (c *Copier) copyTree(ctx context.Context, src *file, dst Path) error {
	if err := refuseIntoItself(ctx, src, dst); err != nil {
		return err
	}
	if c.DryRun {
		if _, err := dst.directory().stat(ctx, true); err != nil {
			return failed("create directory", dst, err)
		}
	}
	t := &tree{Copier: c, linked: map[identity][]hardLink{}}
	dir := &directory{tree: t, src: src}
	if err := dir.open(ctx, dst); err != nil {
		return err
	}
	defer dir.release() // The later stages reach every directory through this one.
	dir.dst, dir.release = &file{dir.inside, dir.dst.info}, func() {}
	if !dir.isImagined() {
		t.top = dir.dst
	}
	jobs := cmp.Or(c.Jobs, DefaultJobs)
	err := walk(ctx, src, dir, jobs, func(err error) { c.report(ctx, err) })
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
		at, err = dst.directory().stat(ctx, true)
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

// open makes the directory at dst unless d.dst is known, and gets ready to fill it.
func (d *directory) open(ctx context.Context, dst Path) (err error) {
	if d.dst == nil {
		if err := d.make(ctx, dst); err != nil {
			return err
		}
	}
	if d.isNew {
		d.copied(d.src, dst)
	}
	if d.isImagined() {
		d.inside, d.release = dst, func() {}
		return nil
	}
	d.finishLater()
	d.inside, d.release, err = dst.FS.confine(d.dst.Path)
	return failed("open", dst, err)
}

// make makes dst, or accepts a directory that is there. It never accepts a link to one.
func (d *directory) make(ctx context.Context, dst Path) (err error) {
	if !d.DryRun {
		if d.dst, err = dst.FS.Mkdir(ctx, dst, d.directoryMode(d.src)|0o700); err == nil {
			d.isNew = true
			return nil
		}
	}
	var statErr error
	switch d.dst, statErr = dst.stat(ctx, false); {
	case d.DryRun && errors.Is(statErr, fs.ErrNotExist):
		d.dst, d.isNew = &file{Path: dst}, true
	case statErr != nil:
		return failed("create directory", dst, cmp.Or(err, statErr))
	case !d.dst.info.IsDir():
		return fmt.Errorf("cannot overwrite non-directory '%s' with directory '%s'", dst.Label, d.src.Label)
	}
	return nil
}

// isImagined reports whether dst is a directory that a dry run would have made. It has no attributes.
func (d *directory) isImagined() bool { return d.DryRun && d.isNew }

// finishLater notes d for finishDirectory, if that has anything to do.
func (d *directory) finishLater() {
	if !d.DryRun && (d.Preserve || d.isNew && d.directoryMode(d.src)&0o700 != 0o700) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.unfinished[d.depth] = append(d.unfinished[d.depth], d)
	}
}

// finishDirectory takes back the rights that filling the directory needed.
func (t *tree) finishDirectory(ctx context.Context, d *directory) {
	switch {
	case t.ended(ctx): // Files may be missing, and the copy that brings them needs those rights too.
	case !t.Preserve:
		t.report(ctx, set(ctx, d.dst, change{mode: withPermissions(d.dst, t.directoryMode(d.src))}))
	case !t.Update || !d.isUpToDate():
		t.report(ctx, t.preserve(ctx, d.src, d.dst, nil))
	}
}

// isUpToDate reports whether an earlier copy has finished the directory, and this one has changed nothing in it.
func (d *directory) isUpToDate() bool {
	src, dst := d.src.info, d.dst.info
	hasMode := dst.Mode().Perm() == src.Mode().Perm() && src.Mode()&specialBits&^dst.Mode() == 0
	return !d.isNew && !d.changed.Load() && hasMode && dst.ModTime().Equal(src.ModTime())
}

func (c *Copier) directoryMode(src *file) fs.FileMode {
	return src.info.Mode() & (fs.ModePerm | fs.ModeSticky) &^ c.Umask
}

func (d *directory) listed(ctx context.Context, sources []fs.DirEntry) {
	var entries listing
	if !d.isNew {
		entries = listTarget(ctx, &file{d.inside, d.dst.info}, len(sources))
		others := maps.Clone(entries)
		for _, src := range sources {
			delete(others, src.Name()) // A tree can hold the name of a temporary file like any other.
		}
		d.changed.Store(d.removeLeftovers(ctx, d.inside, others))
	}
	d.entries.Store(&entries)
}

func (d *directory) enter(ctx context.Context, src *file) (visitor, error) {
	if d.Stopped() {
		return nil, errStopped
	}
	dst := d.dst.child(src.Base)
	if d.top != nil && src.is(d.top) {
		return nil, intoItself(src, dst)
	}
	sub := &directory{tree: d.tree, src: src, depth: d.depth + 1}
	if old := d.entries.Load().find(dst); old != nil && old.info.IsDir() {
		sub.dst = old
	} else {
		d.changed.Store(true)
	}
	if err := sub.open(ctx, dst); err != nil {
		d.report(ctx, err)
		return nil, nil //nolint:nilnil // The walk goes on without this directory.
	}
	return sub, nil
}

func (d *directory) visit(ctx context.Context, src *file) {
	if d.Stopped() {
		return
	}
	if inode := src.inode(); d.HardLinks && inode.links > 1 {
		listed := d.entries.Load().find(d.dst.child(src.Base))
		d.mu.Lock()
		defer d.mu.Unlock()
		d.linked[inode.id] = append(d.linked[inode.id], hardLink{src, d, listed})
		return
	}
	dst := d.inside.child(src.Base)
	old, err := d.existing(ctx, src, dst, d.entries.Load().find(dst))
	if err == nil {
		err = d.copyLeaf(ctx, src, dst, old)
	}
	d.report(ctx, err)
}

func (d *directory) visited() {
	d.release()
	subdirectories := listing{}
	for name, entry := range *d.entries.Load() {
		if entry.IsDir() {
			subdirectories[name] = entry
		}
	}
	d.entries.Store(&subdirectories)
}

// existing returns what is at dst, an entry of d, or nil. It relies on the listed file only if that is to stay.
func (d *directory) existing(ctx context.Context, src *file, dst Path, listed *file) (old *file, err error) {
	if d.isNew || d.skips(src, listed) {
		return listed, nil
	}
	d.changed.Store(true)
	return existing(ctx, dst)
}

// copyLinked copies the first name of a file, unless a copy is there already, and links its other names to that copy.
func (t *tree) copyLinked(ctx context.Context, names []hardLink) {
	slices.SortFunc(names, func(a, b hardLink) int { // The walk finds them in no fixed order.
		return slices.Compare(strings.Split(a.src.Name, "/"), strings.Split(b.src.Name, "/"))
	})
	if i := slices.IndexFunc(names, func(name hardLink) bool { return t.keepsCopy(name.src, name.listed) }); i > 0 {
		names[0], names[i] = names[i], names[0]
	}
	var first *Path
	for _, name := range names {
		if t.ended(ctx) {
			return
		}
		dst := name.dir.dst.child(name.src.Base)
		old, err := name.dir.existing(ctx, name.src, dst, name.listed)
		switch {
		case err != nil:
		case first != nil && (old == nil || isReplaced(old)):
			err = t.put(ctx, name.src, dst, old, func() error { return makeHardLink(ctx, *first, dst) })
		default:
			err = t.copyLeaf(ctx, name.src, dst, old)
			if err == nil && (old == nil || isReplaced(old) && !t.skips(name.src, old) || t.keepsCopy(name.src, old)) {
				first = &dst
			}
		}
		t.report(ctx, err)
	}
}

// keepsCopy reports whether old, which may be nil, is a copy of src that Update leaves in place. A newer file stays too,
// but it may hold other data, so no name is linked to it.
func (c *Copier) keepsCopy(src, old *file) bool {
	return !c.NoClobber && c.skips(src, old) && old.info.ModTime().Equal(src.info.ModTime())
}

func makeHardLink(ctx context.Context, first, dst Path) error {
	return replace(ctx, dst, func(temp Path) (Path, error) {
		return temp, failed("create hard link", dst, dst.FS.Link(ctx, first, temp))
	})
}

// isReplaced reports whether a copy takes the place of old. A device or a pipe is not replaced, but written into.
func isReplaced(old *file) bool { return old.info.Mode().IsRegular() || old.isLink() }

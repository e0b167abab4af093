package fileops

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"sync"
	"time"
)

const (
	// cleanupTimeout bounds the removal of a temporary file from a server that may be gone.
	cleanupTimeout = 5 * time.Second
	// abandonedAfter is how long the temporary file of another machine must have been unchanged to count as left over.
	abandonedAfter = 24 * time.Hour
	// touchInterval keeps a file far younger than that while its source has nothing to read.
	touchInterval = time.Hour
)

// tempPattern matches the name of a temporary file: the process that made it, the second in which it did, and a random
// part. The first release wrote only the random part.
var tempPattern = regexp.MustCompile(`^\.nfsrdma-(?:([0-9a-f]+)_(\d+)_(\d+)_(\d+)_)?[A-Z2-7]{26}$`)

// tempName leaves out the name of the target, which may fill NAME_MAX.
func tempName(maker process, now time.Time) string {
	return fmt.Sprintf(".nfsrdma-%s_%d_%d_%d_%s", maker.scope, maker.pid, maker.started, now.Unix(), rand.Text()[:26])
}

// replace calls create to make a file under a temporary name. It then renames that to dst, or removes it after an
// error. create returns temp with any handles that it has learned.
func replace(ctx context.Context, dst Path, create func(temp Path) (Path, error)) error {
	name := dst.beside(tempName(self(), time.Now()))
	temp, err := create(Path{FS: dst.FS, Name: name, Label: dst.Label, parent: dst.parent})
	if err == nil {
		err = failed("create", dst, dst.FS.Rename(ctx, temp, dst))
	}
	if err != nil {
		discard(ctx, temp)
	}
	return err
}

// discard removes a temporary file, even after a cancellation.
func discard(ctx context.Context, temp Path) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_ = temp.FS.Remove(ctx, temp) // It may never have been made, and the first error is the one to tell.
}

// keepTouching shows other machines that temp is in use, until stop returns.
func keepTouching(ctx context.Context, temp *file) (stop func()) {
	var toucher sync.WaitGroup
	stopped := make(chan struct{})
	toucher.Go(func() {
		for {
			select {
			case now := <-time.After(touchInterval):
				_ = temp.FS.change(ctx, temp, change{atime: now, mtime: now}) // The next write reports what is wrong.
			case <-stopped:
				return
			}
		}
	})
	return func() { close(stopped); toucher.Wait() }
}

// isLeftOver reports whether an entry of dir is the temporary file of a copy that has ended.
func isLeftOver(dir Path, entry fs.DirEntry) bool {
	parts := tempPattern.FindStringSubmatch(entry.Name())
	if parts == nil || entry.IsDir() {
		return false
	}
	number := func(i int) int64 {
		n, _ := strconv.ParseInt(parts[i], 10, 64) // A part that is absent is zero.
		return n
	}
	if maker := (process{parts[1], int(number(2)), uint64(number(3))}); maker.scope == self().scope {
		return maker.hasEnded()
	}
	// Both the maker's clock and the file system's must agree, in case one of them is wrong.
	isOld := func(t time.Time) bool { return time.Since(t) > abandonedAfter }
	info, err := entry.Info()
	return err == nil && isOld(time.Unix(number(4), 0)) && isOld(dir.FS.inode(info).ctime)
}

// removeLeftovers removes the temporary files of ended copies from dir, and reports whether there were any.
func (c *Copier) removeLeftovers(ctx context.Context, dir Path, entries listing) (found bool) {
	for name, entry := range entries {
		if !isLeftOver(dir, entry) {
			continue
		}
		found = true
		temp := dir.child(name)
		if !c.DryRun {
			// Another copy may be quicker, and in a shared directory the file may be another user's.
			if err := dir.FS.Remove(ctx, temp); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
				continue
			} else if err != nil {
				c.report(ctx, failed("remove", temp, err))
				continue
			}
		}
		if c.OnRemoved != nil {
			c.OnRemoved(temp.Label)
		}
	}
	return found
}

// tidy removes the leftovers beside dst, which is to be a copy of an operand. It searches each directory once.
func (c *Copier) tidy(ctx context.Context, target *Target, dst Path) error {
	parent := dst.directory()
	if target.tidied[parent.Name] {
		return nil
	}
	dir, err := parent.stat(ctx, true)
	if err != nil {
		return failed("create", dst, err)
	}
	target.tidied[parent.Name] = true
	entries := listTarget(ctx, dir, len(target.sources))
	for _, source := range target.sources {
		delete(entries, path.Base(source)) // The user may be saving what a killed copy had written.
	}
	c.removeLeftovers(ctx, dir.Path, entries)
	return nil
}

package copier

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"
)

const (
	// maxLinks is the longest chain of symbolic links that Linux follows.
	maxLinks = 40
	// cleanupTimeout bounds the removal of a temporary file from a server that may be gone.
	cleanupTimeout = 5 * time.Second
)

// copyLeaf copies anything but a directory to dst. old is the file that is at dst now, or nil.
func (c *Copier) copyLeaf(ctx context.Context, src *file, dst Path, old *file) error {
	return c.put(src, dst, old, func() error {
		switch {
		case src.isLink():
			return c.copyLink(ctx, src, dst, old)
		case c.Recursive && !src.info.Mode().IsRegular():
			return fmt.Errorf("omitting special file '%s'", src.Label)
		case old == nil || old.isLink():
			return c.copyFile(ctx, src, dst, nil)
		case !old.info.Mode().IsRegular():
			return c.writeInPlace(ctx, src, old)
		}
		return c.copyFile(ctx, src, dst, old)
	})
}

// put runs write if src may take the place of old.
func (c *Copier) put(src *file, dst Path, old *file, write func() error) error {
	switch {
	case old == nil:
	case c.NoClobber:
		return nil
	case src.is(old):
		return sameFile(src, dst)
	case old.info.IsDir():
		return fmt.Errorf("cannot overwrite directory '%s' with non-directory '%s'", dst.Label, src.Label)
	}
	if err := write(); err != nil {
		return err
	}
	c.copied(src, dst)
	return nil
}

func sameFile(src *file, dst Path) error {
	return fmt.Errorf("'%s' and '%s' are the same file", src.Label, dst.Label)
}

// copyThroughLink replaces the file that link leads to, and keeps the link.
func (c *Copier) copyThroughLink(ctx context.Context, src, link *file) error {
	end, err := link.stat(ctx, true)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("not writing through dangling symlink '%s'", link.Label)
	} else if err != nil {
		return failed("stat", link.Path, err)
	}
	if end.info.Mode().IsRegular() && !src.is(end) {
		if err := checkWritable(ctx, end); err != nil && c.Force {
			// -f removes the name that it was given, and not the protected file.
			return c.copyLeaf(ctx, src, link.Path, link)
		} else if err != nil {
			return failed("overwrite", link.Path, err)
		}
	}
	for range maxLinks {
		if !link.isLink() {
			return c.copyLeaf(ctx, src, link.Path, link)
		}
		if isDescriptor(link.Path) || !end.info.Mode().IsRegular() {
			return c.put(src, end.Path, end, func() error { return c.writeInPlace(ctx, src, end) })
		}
		if link, err = followOnce(ctx, link); err != nil {
			return failed("stat", end.Path, err)
		}
	}
	return failed("stat", end.Path, syscall.ELOOP)
}

func followOnce(ctx context.Context, link *file) (*file, error) {
	if link.Follow != nil {
		return link.stat(ctx, true)
	}
	text, err := link.FS.Readlink(ctx, link)
	if err != nil {
		return nil, err
	}
	next := Path{FS: link.FS, Name: text, Label: link.Label}
	if !path.IsAbs(text) {
		next.Name = link.beside(text)
	}
	return next.stat(ctx, false)
}

// isDescriptor reports whether p stands for an open file, as /dev/stdout does. Its holder would not see a rename.
func isDescriptor(p Path) bool {
	_, isLocal := p.FS.(local)
	return isLocal && (strings.HasPrefix(p.Name, "/proc/") || strings.HasPrefix(p.Name, "/dev/fd/"))
}

// writeInPlace is for devices and pipes, which a rename would destroy.
func (c *Copier) writeInPlace(ctx context.Context, src, dst *file) error {
	open := func() (io.WriteCloser, error) { return dst.FS.OpenForWriting(ctx, dst, os.O_TRUNC) }
	return c.copyData(ctx, src, dst.Path, open)
}

// copyFile copies a regular file to dst. old is the regular file that is at dst now, or nil.
func (c *Copier) copyFile(ctx context.Context, src *file, dst Path, old *file) error {
	if old != nil && c.HardLinks && old.inode().links > 1 {
		old = nil // cp -a unlinks such a file instead of writing to it, so its mode does not protect it.
	}
	if old != nil {
		if err := checkWritable(ctx, old); err != nil {
			if !c.Force {
				return failed("overwrite", dst, err)
			}
			old = nil
		}
	}
	mode := src.info.Mode().Perm() &^ c.Umask
	perm := fs.FileMode(0o600)
	if !c.Preserve && old == nil && mode&0o200 != 0 {
		perm = mode
	}
	return replace(ctx, dst, func(temp Path) (Path, error) {
		var made *file
		err := c.copyData(ctx, src, temp, func() (w io.WriteCloser, err error) {
			made, w, err = temp.FS.CreateTemp(ctx, temp, perm)
			return w, err
		})
		switch {
		case err != nil:
			return temp, err
		case c.Preserve:
			err = c.preserve(ctx, src, made, old)
		case old != nil:
			err = c.inherit(ctx, old, made)
		case perm != mode:
			err = set(ctx, made, change{mode: &mode})
		}
		return made.Path, err
	})
}

// checkWritable fails for a write-protected file, which the rename would otherwise replace.
func checkWritable(ctx context.Context, f *file) error {
	w, err := f.FS.OpenForWriting(ctx, f, 0)
	if err != nil {
		return err
	}
	return w.Close()
}

func (c *Copier) copyLink(ctx context.Context, src *file, dst Path, old *file) error {
	text, err := src.FS.Readlink(ctx, src)
	if err != nil {
		return failed("read symbolic link", src.Path, err)
	}
	create := func(p Path) (Path, error) {
		made, err := p.FS.Symlink(ctx, text, p)
		if err != nil || !c.Preserve {
			return p, failed("create symbolic link", p, err)
		}
		return made.Path, c.preserve(ctx, src, made, nil)
	}
	if old == nil {
		_, err := create(dst)
		return err
	}
	if end, err := src.stat(ctx, true); err == nil && end.is(old) {
		return sameFile(src, dst) // The link would take the place of the only copy of its data.
	}
	if old.info.Mode()&fs.ModeDevice != 0 {
		return fmt.Errorf("will not replace device '%s' with symbolic link '%s'", dst.Label, src.Label)
	}
	return replace(ctx, dst, create)
}

// replace calls create to make a file under a temporary name. It then renames that to dst, or removes it after an
// error. create returns temp with any handles that it has learned.
func replace(ctx context.Context, dst Path, create func(temp Path) (Path, error)) error {
	name := dst.beside(".nfsrdma-" + rand.Text()) // Without the target's name, which may fill NAME_MAX.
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

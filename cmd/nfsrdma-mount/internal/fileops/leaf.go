package fileops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
)

// maxLinks is the longest chain of symbolic links that Linux follows.
const maxLinks = 40

// copyLeaf copies anything but a directory to dst. old is the file that is at dst now, or nil.
func (c *Copier) copyLeaf(ctx context.Context, src *file, dst Path, old *file) error {
	if c.Recursive && !src.isLink() && !src.info.Mode().IsRegular() && !src.isStream() && !c.skips(src, old) {
		return fmt.Errorf("omitting special file '%s'", src.Label)
	}
	return c.put(ctx, src, dst, old, func() error {
		switch {
		case src.isLink():
			return c.copyLink(ctx, src, dst, old)
		case c.Verify && !src.info.Mode().IsRegular():
			return errUnverifiable(src, dst)
		case old == nil || old.isLink():
			return c.copyFile(ctx, src, dst, nil)
		case !old.info.Mode().IsRegular():
			return c.writeInPlace(ctx, src, old)
		}
		return c.copyFile(ctx, src, dst, old)
	})
}

// skips reports whether old, which may be nil, is to stay in the place of src.
func (c *Copier) skips(src, old *file) bool {
	return old != nil && (c.NoClobber || c.Update && isUpToDate(src, old) && !src.is(old))
}

func isUpToDate(src, old *file) bool {
	return isReplaced(old) && old.info.Mode().Type() == src.info.Mode().Type() &&
		old.info.Size() == src.info.Size() && !src.info.ModTime().After(old.info.ModTime())
}

// put runs write if src may take the place of old.
func (c *Copier) put(ctx context.Context, src *file, dst Path, old *file, write func() error) error {
	switch {
	case old == nil:
	case c.skips(src, old):
		if c.Verify {
			if err := c.verify(ctx, src, old); err != nil {
				return err
			}
		}
		c.state.skipped.Add(1)
		return nil
	case src.is(old):
		return sameFile(src, dst)
	case old.info.IsDir():
		return fmt.Errorf("cannot overwrite directory '%s' with non-directory '%s'", dst.Label, src.Label)
	}
	if !c.DryRun {
		if err := write(); err != nil {
			return err
		}
	} else if src.info.Mode().IsRegular() {
		c.state.bytes.Add(src.info.Size())
	}
	c.state.copied.Add(1)
	c.copied(src, dst)
	return nil
}

func sameFile(src *file, dst Path) error {
	return fmt.Errorf("'%s' and '%s' are the same file", src.Label, dst.Label)
}

// copyThroughLink replaces the file that link leads to, and keeps the link.
func (c *Copier) copyThroughLink(ctx context.Context, target *Target, src, link *file) error {
	end, err := link.stat(ctx, true)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("not writing through dangling symlink '%s'", link.Label)
	} else if err != nil {
		return failed("stat", link.Path, err)
	}
	if end.info.Mode().IsRegular() && !src.is(end) && !c.skips(src, end) {
		if err := checkWritable(ctx, end); err != nil && c.Force {
			// -f removes the name that it was given, and not the protected file.
			return c.copyLeafOperand(ctx, target, src, link.Path, link)
		} else if err != nil {
			return failed("overwrite", link.Path, err)
		}
	}
	for range maxLinks {
		if !link.isLink() {
			return c.copyLeafOperand(ctx, target, src, link.Path, link)
		}
		if isDescriptor(link.Path) || !end.info.Mode().IsRegular() {
			return c.put(ctx, src, end.Path, end, func() error { return c.writeInPlace(ctx, src, end) })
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
	if c.Verify {
		return errUnverifiable(src, dst.Path)
	}
	return c.copyData(ctx, src, dst.Path, func() (io.WriteCloser, error) {
		w, err := dst.FS.OpenForWriting(ctx, dst, os.O_TRUNC)
		return inOrder{w}, err
	})
}

// inOrder hides the methods of a tempFile, since a device or a pipe must be given the zeros of a hole.
type inOrder struct{ io.WriteCloser }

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
	if !c.Preserve && old == nil && mode&0o600 == 0o600 {
		perm = mode
	}
	return replace(ctx, dst, func(temp Path) (Path, error) {
		made, err := c.writeTemp(ctx, src, temp, perm)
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

// writeTemp makes temp with the data of src. With Verify it reads that back, so that a bad copy replaces nothing.
func (c *Copier) writeTemp(ctx context.Context, src *file, temp Path, perm fs.FileMode) (made *file, err error) {
	stopTouching := func() {}
	defer func() { stopTouching() }()
	err = c.copyData(ctx, src, temp, func() (w io.WriteCloser, err error) {
		if made, w, err = temp.FS.CreateTemp(ctx, temp, perm); err == nil && !src.isSmall() {
			stopTouching = keepTouching(ctx, made)
		}
		return w, err
	})
	if err != nil || !c.Verify {
		return made, err
	}
	written, err := made.stat(ctx, false)
	if err != nil {
		return nil, failed("verify", temp, err)
	}
	return made, c.verify(ctx, src, written)
}

// checkWritable fails for a write-protected file, which the rename would otherwise replace.
func checkWritable(ctx context.Context, f *file) error {
	w, err := f.FS.OpenForWriting(ctx, f, 0)
	if err != nil {
		return err
	}
	return w.Close()
}

// copyLink gives even a new link its name last. If a killed copy left one without its attributes, Update would skip it.
func (c *Copier) copyLink(ctx context.Context, src *file, dst Path, old *file) error {
	text, err := src.FS.Readlink(ctx, src)
	if err != nil {
		return failed("read symbolic link", src.Path, err)
	}
	if old != nil {
		if end, err := src.stat(ctx, true); err == nil && end.is(old) {
			return sameFile(src, dst) // The link would take the place of the only copy of its data.
		}
		if old.info.Mode()&fs.ModeDevice != 0 {
			return fmt.Errorf("will not replace device '%s' with symbolic link '%s'", dst.Label, src.Label)
		}
	}
	return replace(ctx, dst, func(temp Path) (Path, error) {
		made, err := temp.FS.Symlink(ctx, text, temp)
		if err != nil {
			return temp, failed("create symbolic link", dst, err)
		}
		if c.Verify {
			err = c.verify(ctx, src, made)
		}
		if c.Preserve && err == nil {
			err = c.preserve(ctx, src, made, nil)
		}
		return made.Path, err
	})
}

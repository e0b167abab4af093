package fileops

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
)

// A Mover renames files to or into one target. It is not for concurrent use.
type Mover struct {
	target Path
	// into is the target if that is a directory, and else nil.
	into *file
	// moved holds the names that files have been given in it.
	moved map[string]bool
}

// NewMover checks that target can take that many sources.
func NewMover(ctx context.Context, target Path, sources int) (*Mover, error) {
	m := &Mover{target: target, moved: map[string]bool{}}
	switch found, err := referent(ctx, target); {
	case err != nil:
		return nil, failed("access", target, err)
	case found != nil && found.info.IsDir():
		m.into = found
	case sources > 1 || isDots(target.Base):
		return nil, failed("move files into", target, syscall.ENOTDIR)
	}
	return m, nil
}

// referent returns the file that p leads to, or nil if it leads to none that the user can reach.
func referent(ctx context.Context, p Path) (*file, error) {
	f, err := p.stat(ctx, true)
	if isMissing(err) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.EACCES) {
		err = nil
	}
	return f, err
}

// Move renames source. It never copies, so it refuses what one RENAME cannot do.
func (m *Mover) Move(ctx context.Context, source Path) error {
	dst := m.target
	if m.into != nil {
		dst = m.into.child(source.Base)
	}
	err := m.move(ctx, source, dst)
	if errors.Is(err, errLocal) || errors.Is(err, syscall.EXDEV) {
		err = errors.New("mv renames only within one export; copy with 'cp -a', and then remove the source with 'rm'")
	}
	if err != nil {
		return fmt.Errorf("cannot move '%s' to '%s': %w", source.Label, dst.Label, Reason(err))
	}
	return nil
}

func (m *Mover) move(ctx context.Context, source, dst Path) error {
	src, server, err := findEntry(ctx, source)
	if err != nil {
		return err
	}
	if other, ok := dst.FS.(remote); !ok || other.server != server.server || other.client.Version() != server.client.Version() {
		return syscall.EXDEV
	}
	if dst.hasTrailingSlash() && !src.info.IsDir() {
		return syscall.ENOTDIR
	}
	dst.Name = strings.TrimRight(dst.Name, "/")
	dir := m.into
	if dir == nil {
		if dir, err = dst.directory().stat(ctx, true); err != nil {
			return err
		}
	}
	if !src.sharesFileSystem(dir) {
		return syscall.EXDEV
	}
	dst.parent = dir.handle
	if err := m.mayReplace(ctx, src, dst); err != nil {
		return err
	}
	if err := server.Rename(ctx, src.Path, dst); err != nil {
		if errors.Is(err, syscall.EINVAL) && src.info.IsDir() && strings.HasPrefix(dst.Name, src.Name+"/") {
			return errors.New("a directory cannot go into itself")
		}
		return err
	}
	m.moved[dst.Name] = true
	return nil
}

// mayReplace fails if a file is at dst that src must not take the place of.
func (m *Mover) mayReplace(ctx context.Context, src *file, dst Path) error {
	old, err := dst.stat(ctx, false)
	if errors.Is(err, syscall.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	same := src.is(old)
	if src.isLink() && !old.isLink() && !old.info.IsDir() { // The link would replace the data that it leads to.
		end, err := referent(ctx, src.Path)
		if err != nil {
			return err
		}
		same = end != nil && end.is(old)
	}
	switch {
	case same:
		return errors.New("they are the same file")
	case src.info.IsDir() && !old.info.IsDir():
		return errors.New("a directory cannot replace a file")
	case !src.info.IsDir() && old.info.IsDir():
		return errors.New("a file cannot replace a directory")
	case m.moved[dst.Name] && !old.info.IsDir():
		return errors.New("it would replace a file that has just been moved there")
	}
	return nil
}

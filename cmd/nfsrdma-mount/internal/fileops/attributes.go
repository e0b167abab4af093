package fileops

import (
	"context"
	"errors"
	"io/fs"
	"syscall"
	"time"
)

const (
	setIDBits   = fs.ModeSetuid | fs.ModeSetgid
	specialBits = setIDBits | fs.ModeSticky
)

type owner struct{ uid, gid uint32 }

// A change is new attributes for a file, which a server takes in one call. What is nil or zero stays as it is.
type change struct {
	uid, gid     *uint32
	mode         *fs.FileMode
	atime, mtime time.Time
}

// clampTimes moves each time to the nearest one from first to last, which are seconds since 1970.
func (c *change) clampTimes(first, last int64) {
	for _, t := range []*time.Time{&c.atime, &c.mtime} {
		if seconds := min(max(t.Unix(), first), last); seconds != t.Unix() && !t.IsZero() {
			*t = time.Unix(seconds, 0)
		}
	}
}

// nonZero moves the first instant of the year 1 on by a nanosecond, since a change takes it for no time at all.
func nonZero(t time.Time) time.Time {
	if t.IsZero() {
		return t.Add(time.Nanosecond)
	}
	return t
}

// A refusal is an owner that the user may not give to files on one file system.
type refusal struct {
	server string
	device uint64
	owner  owner
}

// preserve gives dst the owner, mode and times of src. If src is a symbolic link, so is dst, and it is not followed.
// old is the file that dst will replace, or nil. Its group stays if that of src cannot be given.
func (c *Copier) preserve(ctx context.Context, src, dst, old *file) error {
	model, mode := src.inode(), src.info.Mode()
	// Setuid and setgid under another owner would lend out the wrong user's rights, and cp(1) drops sticky with them.
	// So the special bits wait until the owner is known to be right.
	plain := change{atime: nonZero(model.atime), mtime: nonZero(src.info.ModTime())}
	switch {
	case mode.IsDir():
		plain.mode = withPermissions(dst, mode) // As with cp(1), a tree copied into a setgid directory stays setgid.
	case !src.isLink():
		plain.mode = new(mode.Perm())
	}
	isSpecial := mode&specialBits != 0 && !src.isLink()
	switch {
	case dst.inode().owner == model.owner:
		if isSpecial {
			plain.mode = &mode
		}
		return set(ctx, dst, plain)
	case c.tryOwner(ctx, dst, model.owner, plain):
		if isSpecial {
			return set(ctx, dst, change{mode: &mode})
		}
		return nil
	case src.isLink(): // cp(1) does not give a link the group without the owner.
		return set(ctx, dst, plain)
	case old != nil:
		return c.setWithGroup(ctx, dst, plain, model.gid, old.inode().gid)
	}
	return c.setWithGroup(ctx, dst, plain, model.gid)
}

// inherit gives dst the mode of old, which it will replace, and as much of its ownership as the user may.
func (c *Copier) inherit(ctx context.Context, old, dst *file) error {
	rest := change{mode: new(old.info.Mode() &^ setIDBits)}
	if c.tryOwner(ctx, dst, old.inode().owner, rest) {
		return nil
	}
	return c.setWithGroup(ctx, dst, rest, old.inode().gid)
}

// setWithGroup makes a change to dst, and gives it the first of the groups that the user may give, if any.
func (c *Copier) setWithGroup(ctx context.Context, dst *file, rest change, groups ...uint32) error {
	now := dst.inode().owner
	for _, gid := range groups {
		if gid == now.gid {
			break
		}
		if c.tryOwner(ctx, dst, owner{now.uid, gid}, rest) {
			return nil
		}
	}
	return set(ctx, dst, rest)
}

// tryOwner makes a change to dst together with a change of its owner, and reports whether that worked.
// It remembers a refusal, so that a tree of another user's files does not cost a failed call for each.
func (c *Copier) tryOwner(ctx context.Context, dst *file, to owner, rest change) bool {
	now := dst.inode()
	key := refusal{now.id.server, now.id.device, to}
	if _, refused := c.state.refusals.Load(key); refused {
		return false
	}
	if to.uid != now.uid {
		rest.uid = &to.uid
	}
	if to.gid != now.gid {
		rest.gid = &to.gid
	}
	err := dst.FS.change(ctx, dst, rest)
	// A directory may be an old one of another user's, and then its refusal says nothing about new files.
	if errors.Is(err, syscall.EPERM) && dst.info.Mode().IsRegular() {
		c.state.refusals.Store(key, true)
	}
	return err == nil
}

// withPermissions returns the mode that gives dir the permissions of mode and leaves its special bits as they are.
// It returns nil if dir has that mode, because any chmod clears setgid if the user is not in the group.
func withPermissions(dir *file, mode fs.FileMode) *fs.FileMode {
	if dir.info.Mode().Perm() == mode.Perm() {
		return nil
	}
	return new(dir.info.Mode()&specialBits | mode.Perm())
}

func set(ctx context.Context, dst *file, to change) error {
	if to == (change{}) {
		return nil
	}
	return failed("set the attributes of", dst.Path, dst.FS.change(ctx, dst, to))
}

package copier

import (
	"context"
	"io/fs"
)

const (
	setIDBits   = fs.ModeSetuid | fs.ModeSetgid
	specialBits = setIDBits | fs.ModeSticky
)

// preserve gives dst the owner, mode and times of src. If src is a symbolic link, so is dst, and it is not followed.
func preserve(ctx context.Context, src *file, dst Path) error {
	model := src.inode()
	if src.isLink() {
		_ = dst.FS.Lchown(ctx, dst.Name, model.uid, model.gid) // Owners are kept only where that is allowed.
		return failed("set the times of", dst, dst.FS.Lchtimes(ctx, dst.Name, model.atime, src.info.ModTime()))
	}
	mode := src.info.Mode()
	if !takeOwner(ctx, src, dst) {
		mode &^= specialBits // Setuid and setgid would lend out the wrong user's rights, and cp(1) drops all three.
	}
	set := setMode
	if mode.IsDir() && mode&specialBits == 0 {
		set = setPermissions // As with cp(1), a tree that is copied into a setgid directory stays setgid.
	}
	if err := set(ctx, dst, mode); err != nil {
		return err
	}
	return failed("set the times of", dst, dst.FS.Chtimes(ctx, dst.Name, model.atime, src.info.ModTime()))
}

// takeOwner gives dst as much of the ownership of model as the user may, and reports whether that is all of it.
func takeOwner(ctx context.Context, model *file, dst Path) bool {
	owner := model.inode()
	if dst.FS.Chown(ctx, dst.Name, owner.uid, owner.gid) == nil {
		return true
	}
	_ = dst.FS.Chown(ctx, dst.Name, -1, owner.gid)
	return false
}

// setPermissions is like setMode, but leaves the setuid, setgid and sticky bits of dst as they are.
func setPermissions(ctx context.Context, dst Path, mode fs.FileMode) error {
	now, err := dst.stat(ctx, true)
	if err != nil {
		return failed("stat", dst, err)
	}
	if now.info.Mode().Perm() == mode.Perm() {
		return nil // Even this chmod would clear setgid, if the user is not in the group.
	}
	return setMode(ctx, dst, now.info.Mode()&specialBits|mode.Perm())
}

func setMode(ctx context.Context, dst Path, mode fs.FileMode) error {
	return failed("set the mode of", dst, dst.FS.Chmod(ctx, dst.Name, mode&(fs.ModePerm|specialBits)))
}

package nfs

import (
	"cmp"
	"io/fs"
	"syscall"
)

// Truncate changes the length of the file, after all writes so far. It leaves the file's offset alone.
func (f *File) Truncate(size int64) error {
	if !writable(f.flag) {
		return f.change("truncate", Change{}, syscall.EINVAL)
	}
	return f.change("truncate", Change{Size: &size}, nil)
}

// Chmod changes the permissions of the file, with its set-user-ID, set-group-ID and sticky bits.
func (f *File) Chmod(mode fs.FileMode) error { return f.change("chmod", Change{Mode: &mode}, nil) }

// Chown changes the owner and the group of the file. An ID of -1 stays as it is.
func (f *File) Chown(uid, gid int) error {
	change, invalid := ownerChange(uid, gid)
	return f.change("chown", change, invalid)
}

// change makes a change, unless it is invalid. A closed file is reported ahead of an invalid change.
func (f *File) change(op string, change Change, invalid error) error {
	if err := cmp.Or(f.usable(), invalid); err != nil {
		return f.wrap(op, err)
	}
	return f.wrap(op, f.writer.handles.Setattr(f.ctx, f.inode.handle, change))
}

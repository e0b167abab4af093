package nfs

import "context"

// Version 3 has none of the features of version 4.2.

func (v3) mayCopy() bool { return false }

func (v3) copyRange(context.Context, Handle, copyRange, destination) (written, error) {
	return written{}, errNotSupported
}

func (v3) allocate(context.Context, Handle, int64, int64, bool) error { return errNotSupported }

func (v3) seek(context.Context, Handle, int64, bool) (int64, error) { return 0, errNotSupported }

func (v3) getXattr(context.Context, Handle, string) ([]byte, error) { return nil, errNotSupported }

func (v3) setXattr(context.Context, Handle, string, []byte, XattrFlag) error { return errNotSupported }

func (v3) removeXattr(context.Context, Handle, string) error { return errNotSupported }

func (v3) listXattrs(context.Context, Handle, uint64) (xattrPage, error) {
	return xattrPage{}, errNotSupported
}

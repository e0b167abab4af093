package nfs

import "context"

// Statuses that the client gives without a call too, where it knows what a server would say.
const (
	errPastEnd       Status = 6 // ENXIO
	errCrossDevice   Status = 18
	errNotSupported  Status = 10004
	errXattrTooLarge Status = 10096
)

// features is the part of a protocol that only version 4.2 has. Each method makes at most one call, and returns
// errNotSupported where the version or the server lacks it.
type features interface {
	// mayCopy reports whether copyRange is worth trying.
	mayCopy() bool
	// copyRange copies the start of r to file, as unstably as a WRITE. The length of r is positive and fits an int.
	copyRange(ctx context.Context, file Handle, r copyRange, to destination) (written, error)
	// allocate reserves space for a range, or with punch frees it.
	allocate(ctx context.Context, file Handle, offset, length int64, punch bool) error
	// seek returns where the next hole, or else the next data, begins.
	seek(ctx context.Context, file Handle, offset int64, hole bool) (int64, error)

	// These names of extended attributes lack the prefix "user.".
	getXattr(ctx context.Context, file Handle, name string) ([]byte, error)
	setXattr(ctx context.Context, file Handle, name string, value []byte, flag XattrFlag) error
	removeXattr(ctx context.Context, file Handle, name string) error
	listXattrs(ctx context.Context, file Handle, cookie uint64) (xattrPage, error)
}

// A copyRange is bytes of a source file, and the offset in another to which they are to go.
type copyRange struct {
	source                       Handle
	sourceState                  openState
	sourceOffset, offset, length int64
}

// after returns what is left of r once n bytes have been copied.
func (r copyRange) after(n int64) copyRange {
	r.sourceOffset, r.offset, r.length = r.sourceOffset+n, r.offset+n, r.length-n
	return r
}

// An xattrPage is part of a list of extended attributes, whose names have not been checked.
type xattrPage struct {
	names  []string
	cookie uint64
	last   bool
}

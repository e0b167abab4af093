package fileops

import (
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// copyStep is how much the server is asked to copy between two reports of progress.
const copyStep = 64 << 20

// copyOnServer has the server copy src, which is open as r, to w, if both are on one that can. Unless it is done, it
// leaves r and w at the first byte that is still to be copied.
func (c *Copier) copyOnServer(w io.Writer, r io.Reader, src *file) (done bool, _ error) {
	to, isNew := w.(*newFile)
	reader, isRemote := r.(*nfs.File)
	if !isNew || !isRemote || !src.info.Mode().IsRegular() || to.client.Version() != nfs.Version42 || src.inode().id.server != to.server {
		return false, nil
	}
	from := to.reopen(nfs.Node{Handle: reader.Handle(), Attr: *attrOf(src.info)})
	if from == nil {
		return false, nil
	}
	defer func() { _ = from.Close() }()
	for offset := int64(0); ; {
		n, err := to.CopyRange(from, offset, offset, copyStep)
		offset += n
		c.count(int(n))
		if errors.Is(err, syscall.ENOTSUP) || errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EINVAL) {
			_, readErr := reader.Seek(offset, io.SeekStart)
			_, writeErr := to.Seek(offset, io.SeekStart)
			err = errors.Join(readErr, writeErr)
			return err != nil, err
		}
		if err != nil || n < copyStep {
			return true, err
		}
	}
}

// reopen opens a source through the client of f, since each operand has a client of its own and a copy is one call.
// It returns nil unless that client finds the same file under the handle: one name may stand for several servers.
func (f *newFile) reopen(source nfs.Node) *nfs.File {
	handles, want := f.client.Handles(), source.Attr
	got, err := handles.Getattr(f.ctx, source.Handle)
	if err != nil || got.FSID != want.FSID || got.FileID != want.FileID || got.Size != want.Size || !got.Ctime.Equal(want.Ctime) {
		return nil
	}
	return handles.Open(f.ctx, source, os.O_RDONLY)
}

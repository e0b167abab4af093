package nfs

import (
	"bytes"
	"context"
	"fmt"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// A Handle is a server's name for a file, which outlives renames and restarts. It is comparable.
type Handle struct{ fh nfs3.Handle }

// NewHandle returns the Handle with the given bytes, which usually come from the MOUNT protocol.
func NewHandle(b []byte) (Handle, error) {
	fh, ok := nfs3.NewHandle(b)
	if !ok || fh.IsZero() {
		return Handle{}, fmt.Errorf("nfs: a file handle has 1 to %d bytes, not %d", nfs3.MaxHandle, len(b))
	}
	return Handle{fh}, nil
}

// Bytes returns a copy of the bytes of h.
func (h Handle) Bytes() []byte { return bytes.Clone(h.fh.Bytes()) }

// Handles makes the calls of the protocol itself, which name files by [Handle]. Its methods follow no symbolic
// links, buffer nothing, and return a refusal as a bare [Status].
type Handles struct {
	client   *Client
	observer func(Update) // may be nil
}

// Handles returns the by-handle side of c.
func (c *Client) Handles() Handles { return Handles{client: c} }

// Root returns the handle of the client's root.
func (h Handles) Root() Handle { return h.client.root }

// Getattr returns the attributes of file as the server has them.
func (h Handles) Getattr(ctx context.Context, file Handle) (Attr, error) {
	var res nfs3.GetattrRes
	if err := h.call(ctx, nfs3.ProcGetattr, file.fh.Append, res.Parse); err != nil {
		return Attr{}, err
	}
	return attrOf(&res.Attr), nil
}

// Setattr changes the attributes of file. It first commits what any [File] has written there: a WRITE that went
// out later would undo a truncation or a time, or fail under a new owner or mode.
func (h Handles) Setattr(ctx context.Context, file Handle, change Change) error {
	attr, err := change.encode()
	if err != nil {
		return err
	}
	// The reference makes a File that is opened meanwhile share this inode.
	ino := h.client.inodes.acquire(h.client.Handles(), file, "")
	defer h.client.inodes.refer(ino, -1)
	if change.Size != nil {
		if err := ino.endLock.Acquire(ctx, shareOfEnd); err != nil {
			return err
		}
		defer ino.endLock.Release(shareOfEnd)
	}
	if err := ino.flush(ctx); err != nil {
		return err
	}
	defer ino.changed()
	_, err = h.callWcc(ctx, nfs3.ProcSetattr, file, nfs3.SetattrArgs{File: file.fh, Attr: attr}.Append)
	return err
}

// callWcc makes a call whose only result is how it changed file.
func (h Handles) callWcc(ctx context.Context, proc nfs3.Proc, file Handle, args encodeFunc) (nfs3.Wcc, error) {
	var res nfs3.WccRes
	err := h.call(ctx, proc, args, res.Parse)
	if err == nil {
		h.notify(file, &res.Wcc)
	}
	return res.Wcc, err
}

// Rights is a set of things that a user may do to a file.
type Rights uint32

// The rights of RFC 1813 §3.3.4.
const (
	MayRead Rights = 1 << iota
	MayLookup
	MayModify
	MayExtend
	MayDelete
	MayExecute
)

// Access returns those of the wanted rights that the server grants on file.
func (h Handles) Access(ctx context.Context, file Handle, want Rights) (Rights, error) {
	var res nfs3.AccessRes
	err := h.call(ctx, nfs3.ProcAccess, nfs3.AccessArgs{File: file.fh, Access: uint32(want)}.Append, res.Parse)
	return Rights(res.Access) & want, err
}

// Readlink returns the target of a symbolic link.
func (h Handles) Readlink(ctx context.Context, link Handle) (target string, err error) {
	_, err = h.callBulk(ctx, nfs3.ProcReadlink, link.fh.Append, func(d *xdr.Decoder) {
		var res nfs3.ReadlinkRes
		res.Parse(d)
		target = string(d.Fixed(int(res.PathLen)))
	}, bulk{room: nfs3.MaxPath})
	return target, err
}

// A ReadResult is the outcome of one READ.
type ReadResult struct {
	// N is the number of bytes read. It may be less than was asked for, even before the end of the file.
	N int
	// EOF reports that the bytes reach the end of the file. Some servers never set it.
	EOF bool
	// Size is the length of the file, or -1 if the server did not say.
	Size int64
}

// Read makes one READ straight into p, of no more than the client's read size.
func (h Handles) Read(ctx context.Context, file Handle, p []byte, offset int64) (ReadResult, error) {
	if offset < 0 {
		return ReadResult{}, syscall.EINVAL
	}
	p = p[:min(len(p), h.client.readPool.size)]
	args := nfs3.RangeArgs{File: file.fh, Offset: uint64(offset), Count: uint32(len(p))}
	var res nfs3.ReadRes
	placed, err := h.callBulk(ctx, nfs3.ProcRead, args.Append, res.Parse, bulk{sink: p})
	if err != nil {
		return ReadResult{}, err
	}
	if res.Count > args.Count || int(res.Count) != placed {
		problem := fmt.Sprintf("asked for %d bytes, got %d with a count of %d", len(p), placed, res.Count)
		return ReadResult{}, protocolError(nfs3.ProcRead, problem)
	}
	result := ReadResult{N: placed, EOF: res.EOF, Size: -1}
	if res.Attr.Present {
		result.Size = sizeOf(res.Attr.Size)
	}
	return result, nil
}

// A WriteResult is the outcome of one WRITE.
type WriteResult struct {
	// N is the number of bytes written. It may be less than was sent, but is not zero unless that was.
	N int
	// Stable reports that the bytes are on stable storage. If not, they are once Commit has returned Verifier.
	Stable   bool
	Verifier uint64
}

// Write makes one WRITE straight from p, of no more than the client's write size.
// With stable it asks for FILE_SYNC, and otherwise for UNSTABLE.
func (h Handles) Write(ctx context.Context, file Handle, p []byte, offset int64, stable bool) (WriteResult, error) {
	if offset < 0 {
		return WriteResult{}, syscall.EINVAL
	}
	p = p[:min(len(p), h.client.writePool.size)]
	args := nfs3.WriteArgs{File: file.fh, Offset: uint64(offset), Count: uint32(len(p))}
	if stable {
		args.Stable = nfs3.FileSync
	}
	var res nfs3.WriteRes
	if _, err := h.callBulk(ctx, nfs3.ProcWrite, args.Append, res.Parse, bulk{payload: p}); err != nil {
		return WriteResult{}, err
	}
	if res.Count > args.Count || res.Count == 0 && args.Count > 0 {
		problem := fmt.Sprintf("the server wrote %d of %d bytes", res.Count, len(p))
		return WriteResult{}, protocolError(nfs3.ProcWrite, problem)
	}
	h.notify(file, &res.Wcc)
	return WriteResult{N: int(res.Count), Stable: res.Committed == nfs3.FileSync, Verifier: res.Verifier}, nil
}

// Commit makes all that the server holds of file stable. It may have lost any write that had another verifier.
func (h Handles) Commit(ctx context.Context, file Handle) (verifier uint64, err error) {
	var res nfs3.CommitRes
	if err := h.call(ctx, nfs3.ProcCommit, nfs3.RangeArgs{File: file.fh}.Append, res.Parse); err != nil {
		return 0, err
	}
	h.notify(file, &res.Wcc)
	return res.Verifier, nil
}

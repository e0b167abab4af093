package memfs

import (
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
)

// Read is READ. It appends the data to spans, which the caller releases.
func (fs *FS) Read(u User, a nfs3.RangeArgs, spans []block.Span) (r nfs3.ReadRes, _ []block.Span) {
	r.Status, r.Attr = fs.inspect(&a.File, func(n *inode) nfs3.Status {
		if status := u.checkFile(mayRead, n); status != nfs3.OK {
			return status
		}
		left := n.content.size - min(a.Offset, n.content.size)
		r.Count, r.EOF = uint32(min(uint64(a.Count), left)), uint64(a.Count) >= left
		spans = n.content.read(spans, a.Offset, uint64(r.Count))
		return nfs3.OK
	})
	return r, spans
}

// Write is WRITE. It stores all of data or none. If data has a block, which only the caller may hold,
// the file may adopt that instead of copying.
func (node *Node) Write(u User, a nfs3.WriteArgs, data block.Span) (r nfs3.WriteRes) {
	fs, stable := node.FS, a.Stable != nfs3.Unstable
	r.Status, r.Wcc = fs.change(&a.File, func(n *inode) nfs3.Status {
		length := uint64(len(data.Data))
		switch status := fs.contest(u.checkFile(mayWrite, n), u, n); {
		case status != nfs3.OK:
			return status
		case a.Offset > maxFileSize-length:
			return nfs3.ErrFBig
		case n.content.growth(a.Offset, length) > fs.free():
			return nfs3.ErrNoSpc
		case length > 0:
			fs.editContent(u, n, func() { n.content.write(a.Offset, data, stable) })
			if fs.nodes > 1 {
				n.content.record(node, a.Offset, data.Data, stable)
			}
		}
		r.Count, r.Committed, r.Verifier = uint32(length), a.Stable, node.verifier
		return nfs3.OK
	})
	return r
}

// editContent runs edit, which changes a file's data, and then updates the space in use, the times and the set-ID bits.
func (fs *FS) editContent(u User, n *inode, edit func()) {
	fs.used -= n.content.used
	edit()
	fs.used += n.content.used
	fs.modified(n)
	if !u.root() {
		n.dropPrivilege()
	}
}

// Commit is COMMIT. It covers all that the node holds of the file, whatever the range.
func (node *Node) Commit(u User, a nfs3.RangeArgs) (r nfs3.CommitRes) {
	r.Status, r.Wcc = node.change(&a.File, func(n *inode) nfs3.Status {
		status := u.checkFile(mayWrite, n)
		if status == nfs3.OK {
			n.content.commit(node)
			r.Verifier = node.verifier
		}
		return status
	})
	return r
}

// Readlink is READLINK. It also returns the path, which never changes.
func (fs *FS) Readlink(h nfs3.Handle) (r nfs3.ReadlinkRes, path []byte) {
	r.Status, r.Attr = fs.inspect(&h, func(n *inode) nfs3.Status {
		if n.attr.Type != nfs3.TypeLnk {
			return nfs3.ErrInval
		}
		path, r.PathLen = n.target, uint32(len(n.target))
		return nfs3.OK
	})
	return r, path
}

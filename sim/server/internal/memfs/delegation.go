package memfs

import (
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// contestedFor is how long a file gets no delegation after one was in the way, so that the change can go through.
const contestedFor = 30 * time.Second

// A Delegation keeps all but one client from changing a file, at any node. They get JUKEBOX meanwhile.
type Delegation struct {
	Client nfs4.ClientID
	// Contested is called, with no lock held, each time that the delegation has been in the way.
	Contested func()
}

// Delegate reports whether d has been granted for the file of h. If so, it holds the file until [FS.Return].
func (fs *FS) Delegate(h nfs3.Handle, d *Delegation) bool {
	status, _ := fs.change(&h, func(n *inode) nfs3.Status {
		if time.Since(n.contested) < contestedFor {
			return nfs3.ErrJukebox
		}
		n.delegations = append(n.delegations, d)
		n.holds++
		return nfs3.OK
	})
	return status == nfs3.OK
}

// Return ends a delegation.
func (fs *FS) Return(h nfs3.Handle, d *Delegation) {
	fs.change(&h, func(n *inode) nfs3.Status {
		n.delegations = slices.DeleteFunc(n.delegations, func(other *Delegation) bool { return other == d })
		fs.release(n)
		return nfs3.OK
	})
}

// contest is the last check of a change to files, any of which may be nil. It passes on the status of the earlier checks,
// unless they passed and another client has a delegation.
func (fs *FS) contest(status nfs3.Status, u User, files ...*inode) nfs3.Status {
	if status != nfs3.OK {
		return status
	}
	for _, n := range files {
		if n == nil {
			continue
		}
		for _, d := range n.delegations {
			if d.Client != u.Client {
				fs.inTheWay, n.contested, status = append(fs.inTheWay, d), time.Now(), nfs3.ErrJukebox
			}
		}
	}
	return status
}

// unlock releases the write lock, and then tells of the delegations that were in the way.
func (fs *FS) unlock() {
	inTheWay := fs.inTheWay
	fs.inTheWay = nil
	fs.mu.Unlock()
	for _, d := range inTheWay {
		d.Contested()
	}
}

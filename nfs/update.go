package nfs

import (
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

// An Update is what a reply says about a file that the call has changed (RFC 1813 §2.6, wcc_data).
type Update struct {
	File Handle
	// Before is the file just before the change, if HasBefore. If it differs from what a cache holds, then some
	// other call has changed the file too.
	Before Stamp
	// After is the file just after the change, if HasAfter. Otherwise what a cache holds is out of date.
	After               Attr
	HasBefore, HasAfter bool
}

// A Stamp is the attributes that show whether a file has changed.
type Stamp struct {
	Size         int64
	Mtime, Ctime time.Time
}

// Observe returns a view of h that tells observer of each file that a successful call changes, which saves a cache
// the GETATTR: the file of SETATTR, WRITE, COMMIT and LINK, and each directory that gains or loses a name.
//
// The observer runs before the call returns, and must not wait for the client. A [File] that the view opens calls
// it from other goroutines as well, and the replies to concurrent WRITEs come in any order.
func (h Handles) Observe(observer func(Update)) Handles {
	h.observer = observer
	return h
}

func (h Handles) notify(file Handle, wcc *nfs3.Wcc) {
	if h.observer == nil {
		return
	}
	u := Update{File: file, HasBefore: wcc.Before.Present, HasAfter: wcc.After.Present}
	if u.HasBefore {
		u.Before = Stamp{sizeOf(wcc.Before.Size), timeOf(wcc.Before.Mtime), timeOf(wcc.Before.Ctime)}
	}
	if u.HasAfter {
		u.After = attrOf(&wcc.After.Attr)
	}
	h.observer(u)
}

package nfs

import (
	"context"
	"io/fs"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// aclRoom holds an ACL of well over a thousand entries.
const aclRoom = 64 << 10

func (v v4) searchBits(ctx context.Context, dir Handle) (fs.FileMode, error) {
	x := v.begin(ctx, dir)
	defer x.End()
	x.getattr(nfs4.BitmapOf(nfs4.AttrACL))
	x.Room(aclRoom)
	var acl nfs4.ACL
	if err := x.run(ctx, nfs4.OpGetattr, acl.Code); err != nil {
		return 0, err
	}
	if !acl.Supported {
		return 0, Status(nfs4.ErrNotSupp)
	}
	return searchBitsOf(acl.Entries), nil
}

// searchBitsOf follows RFC 8881 §6.2.1: for each user, the first entry that names the right decides.
func searchBitsOf(acl []nfs4.ACE) (allowed fs.FileMode) {
	const owner, group, all fs.FileMode = 0o100, 0o010, 0o111
	var denied fs.FileMode
	for _, e := range acl {
		if e.Rights&nfs4.ACEExecute == 0 || e.Flags&nfs4.ACEInheritOnly != 0 {
			continue
		}
		// The entry is about all users of the classes in whole, and may be about some of those in part.
		whole, part := fs.FileMode(0), all
		switch e.Who {
		case nfs4.WhoOwner:
			whole, part = owner, owner
		case nfs4.WhoGroup:
			whole, part = group, owner|group
		case nfs4.WhoEveryone:
			whole = all
		}
		switch e.Type {
		case nfs4.ACEAllow:
			allowed |= whole &^ denied
		case nfs4.ACEDeny:
			denied |= part
		}
	}
	return allowed
}

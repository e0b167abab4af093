package fusefs

import (
	"context"
	"encoding/binary"
	"math"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// Version 4.2 has the extended attributes of the namespace "user.", and Linux presents the two POSIX ACLs of version 3 as
// others. Any other name gets ENOTSUP without a call, such as security.capability, which the kernel asks for at each
// write. After ENOSYS it would not ask for these, or for the statistics, either.
const (
	accessACLName  = "system.posix_acl_access"
	defaultACLName = "system.posix_acl_default"

	// The value is this version, and then a tag, the rwx bits and an ID for each entry, all little-endian.
	aclVersion                  = 2
	aclHeaderSize, aclEntrySize = 4, 8
)

func (fs *fileSystem) isACL(name string) bool {
	return fs.hasACLs && (name == accessACLName || name == defaultACLName)
}

func aclsByName(acls nfs.ACLs) map[string][]nfs.ACLEntry {
	return map[string][]nfs.ACLEntry{accessACLName: acls.Access, defaultACLName: acls.Default}
}

func (fs *fileSystem) GetXAttr(
	cancel <-chan struct{}, in *fuse.InHeader, name string, dest []byte,
) (uint32, fuse.Status) {
	value, status := []byte(nil), fuse.ENOTSUP
	switch {
	case strings.HasPrefix(name, statsAttribute) && in.NodeId == fuse.FUSE_ROOT_ID:
		value, status = fs.serveStats(in, strings.TrimPrefix(name, statsAttribute))
	case fs.isUserXattr(name):
		status = fs.serve(cancel, in, func(ctx context.Context, n *node) error {
			return fs.readXattrs(n, func() (err error) {
				value, err = fs.handles.Getxattr(ctx, n.Handle, name)
				return err
			})
		})
	case fs.isACL(name), name == accessACLName && fs.shared: // The kernel's check takes no error but ENOATTR.
		status = fs.serve(cancel, in, func(ctx context.Context, n *node) error {
			acls, err := fs.aclsOf(ctx, n)
			fs.mu.Lock()
			defer fs.mu.Unlock()
			acls.Access = n.withExtraRights(acls.Access)
			value = encodeACL(aclsByName(acls)[name])
			return err
		})
		if status.Ok() && value == nil {
			status = fuse.ENOATTR
		}
	}
	return deliverValue(dest, value, status)
}

func (fs *fileSystem) ListXAttr(cancel <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	var names []byte
	status := fs.serve(cancel, in, func(ctx context.Context, n *node) error {
		user, err := fs.listUserXattrs(ctx, n)
		if err != nil {
			return err
		}
		for _, name := range user {
			names = append(append(names, name...), 0)
		}
		acls, err := fs.aclsOf(ctx, n)
		for _, name := range []string{accessACLName, defaultACLName} {
			if aclsByName(acls)[name] != nil {
				names = append(append(names, name...), 0)
			}
		}
		return err
	})
	return deliverValue(dest, names, status)
}

// deliverValue gives the length of value even if dest is too short, since that is how a program asks for it.
func deliverValue(dest, value []byte, status fuse.Status) (uint32, fuse.Status) {
	if copy(dest, value) < len(value) {
		status = fuse.ERANGE
	}
	return uint32(len(value)), status
}

func (fs *fileSystem) SetXAttr(cancel <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	if fs.isUserXattr(name) {
		return fs.changeXattr(cancel, &in.InHeader, func(ctx context.Context, h nfs.Handles, file nfs.Handle) error {
			return h.Setxattr(ctx, file, name, value, nfs.XattrFlag(in.Flags))
		})
	}
	return fs.serveSetACL(cancel, &in.InHeader, name, decodeACL(value))
}

func (fs *fileSystem) RemoveXAttr(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	if fs.isUserXattr(name) {
		return fs.changeXattr(cancel, in, func(ctx context.Context, h nfs.Handles, file nfs.Handle) error {
			return h.Removexattr(ctx, file, name)
		})
	}
	return fs.serveSetACL(cancel, in, name, nil)
}

func (fs *fileSystem) serveSetACL(
	cancel <-chan struct{}, in *fuse.InHeader, name string, acl []nfs.ACLEntry,
) fuse.Status {
	if !fs.isACL(name) {
		return fuse.ENOTSUP
	}
	return fs.serve(cancel, in, func(ctx context.Context, n *node) error {
		return fs.setACL(ctx, n, name == defaultACLName, acl)
	})
}

// encodeACL returns nil for no ACL.
func encodeACL(acl []nfs.ACLEntry) []byte {
	if acl == nil {
		return nil
	}
	order := binary.LittleEndian
	value := order.AppendUint32(nil, aclVersion)
	for _, e := range acl {
		if e.Tag != nfs.ACLUser && e.Tag != nfs.ACLGroup {
			e.ID = math.MaxUint32
		}
		value = order.AppendUint32(order.AppendUint16(order.AppendUint16(value, uint16(e.Tag)), e.Perm), e.ID)
	}
	return value
}

// decodeACL reads a value that the kernel has checked.
func decodeACL(value []byte) (acl []nfs.ACLEntry) {
	order := binary.LittleEndian
	for at := aclHeaderSize; at+aclEntrySize <= len(value); at += aclEntrySize {
		e := value[at:]
		acl = append(acl, nfs.ACLEntry{Tag: nfs.ACLTag(order.Uint16(e)), Perm: order.Uint16(e[2:]), ID: order.Uint32(e[4:])})
	}
	return acl
}

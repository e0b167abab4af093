package nfs

import (
	"context"
	"fmt"
	"strings"
	"syscall"
)

const (
	// xattrPrefix is that of the only namespace that NFS carries (RFC 8276).
	xattrPrefix = "user."
	// The limits of Linux: on a name with its prefix, on a value, and on all names of a file with a NUL after each.
	maxXattrName, maxXattrValue, maxXattrList = 255, 64 << 10, 64 << 10
)

// An XattrFlag says whether an extended attribute that is being set may exist already. Zero allows either.
type XattrFlag int

// The flags of setxattr(2).
const (
	XattrCreate  XattrFlag = 1 // fail with EEXIST if it does
	XattrReplace XattrFlag = 2 // fail with ENODATA if it does not
)

// xattrKey checks the name of an extended attribute, and returns it without its prefix.
func xattrKey(attr string) (string, error) {
	key, isUser := strings.CutPrefix(attr, xattrPrefix)
	switch {
	case attr == "" || len(attr) > maxXattrName:
		return "", syscall.ERANGE
	case !isUser:
		return "", errNotSupported
	case key == "" || strings.Contains(key, "\x00"):
		return "", syscall.EINVAL
	}
	return key, nil
}

// Getxattr returns the value of an extended attribute, or ENODATA if file has none of that name. Extended attributes
// need version 4.2 and a name that begins with "user.". Without those, or where the server has none, the error matches
// ENOTSUP.
func (h Handles) Getxattr(ctx context.Context, file Handle, attr string) ([]byte, error) {
	key, err := xattrKey(attr)
	if err != nil {
		return nil, err
	}
	return h.protocol.getXattr(ctx, file, key)
}

// Setxattr sets an extended attribute to a value of up to 64 KiB. A server's file system may allow less.
func (h Handles) Setxattr(ctx context.Context, file Handle, attr string, value []byte, flag XattrFlag) error {
	key, err := xattrKey(attr)
	switch {
	case h.client.config.ReadOnly:
		return syscall.EROFS
	case err != nil:
		return err
	case flag < 0 || flag > XattrReplace:
		return syscall.EINVAL
	case len(value) > maxXattrValue:
		return errXattrTooLarge
	}
	return h.protocol.setXattr(ctx, file, key, value, flag)
}

// Removexattr removes an extended attribute, or fails with ENODATA.
func (h Handles) Removexattr(ctx context.Context, file Handle, attr string) error {
	key, err := xattrKey(attr)
	switch {
	case h.client.config.ReadOnly:
		return syscall.EROFS
	case err != nil:
		return err
	}
	return h.protocol.removeXattr(ctx, file, key)
}

// Listxattr returns the names of the extended attributes of file, in the server's order. It fails with E2BIG if they
// take more than 64 KiB.
func (h Handles) Listxattr(ctx context.Context, file Handle) (attrs []string, err error) {
	size := 0
	// Each page but the last adds to size, so the list ends even if the server's does not.
	for page := (xattrPage{}); !page.last; {
		if page, err = h.protocol.listXattrs(ctx, file, page.cookie); err != nil {
			return nil, err
		}
		if len(page.names) == 0 && !page.last {
			return nil, protocolError("LISTXATTRS", "a page has no names, and is not the last")
		}
		for _, key := range page.names {
			attr := xattrPrefix + key
			if _, err := xattrKey(attr); err != nil {
				return nil, protocolError("LISTXATTRS", fmt.Sprintf("%.40q is not the name of an attribute", key))
			}
			if size += len(attr) + 1; size > maxXattrList {
				return nil, errXattrTooLarge
			}
			attrs = append(attrs, attr)
		}
	}
	return attrs, nil
}

// Getxattr is [Handles.Getxattr] for the named file. Like its siblings, it follows symbolic links.
func (c *Client) Getxattr(ctx context.Context, name, attr string) (value []byte, err error) {
	err = c.at(ctx, "getxattr", name, followLast, func(at place) (err error) {
		value, err = c.Handles().Getxattr(ctx, at.Handle, attr)
		return err
	})
	return value, err
}

// Setxattr is [Handles.Setxattr] for the named file.
func (c *Client) Setxattr(ctx context.Context, name, attr string, value []byte, flag XattrFlag) error {
	return c.at(ctx, "setxattr", name, followLast, func(at place) error {
		return c.Handles().Setxattr(ctx, at.Handle, attr, value, flag)
	})
}

// Removexattr is [Handles.Removexattr] for the named file.
func (c *Client) Removexattr(ctx context.Context, name, attr string) error {
	return c.at(ctx, "removexattr", name, followLast, func(at place) error {
		return c.Handles().Removexattr(ctx, at.Handle, attr)
	})
}

// Listxattr is [Handles.Listxattr] for the named file.
func (c *Client) Listxattr(ctx context.Context, name string) (attrs []string, err error) {
	err = c.at(ctx, "listxattr", name, followLast, func(at place) (err error) {
		attrs, err = c.Handles().Listxattr(ctx, at.Handle)
		return err
	})
	return attrs, err
}

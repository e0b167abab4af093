package nfs

import (
	"context"
	"fmt"
)

// A Version is a version of NFS, spelled as in the mount option vers=.
type Version string

// The versions. Version4 stands for the highest minor version that the server speaks.
const (
	Version3  Version = "3"
	Version4  Version = "4"
	Version41 Version = "4.1"
	Version42 Version = "4.2"
)

// Version returns the version in use, which is never Version4.
func (c *Client) Version() Version { return c.protocol.version() }

// connect sets up the protocol that the configuration names.
func (c *Client) connect(ctx context.Context) (protocol, error) {
	switch c.config.Version {
	case "", Version3:
		return newV3(c), nil
	case Version4:
		return newV4(ctx, c, 2, 1)
	case Version41:
		return newV4(ctx, c, 1)
	case Version42:
		return newV4(ctx, c, 2)
	default:
		return nil, fmt.Errorf("nfs: version %q is not 3, 4, 4.1 or 4.2", c.config.Version)
	}
}

//go:build !(ibverbs && linux && cgo)

package ibv

import (
	"context"
	"net/netip"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// Built is whether this build can use real adapters.
const Built = false

// Open opens the adapter with the given name, such as "mlx5_0". After a removal it opens the one that has the name now.
func Open(string) (verbs.Device, error) { return nil, ErrNotBuilt }

// Route returns the name of the adapter through which ip is reached.
func Route(context.Context, netip.Addr) (string, error) { return "", ErrNotBuilt }

// RouteFrom returns the name of the adapter through which remote is reached from local. A zero local means any.
func RouteFrom(context.Context, netip.Addr, netip.Addr) (string, error) { return "", ErrNotBuilt }

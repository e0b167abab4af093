package nfs

import "github.com/nfsrdma/nfsrdma/rpc"

// Callbacks joins a client of version 4 to the backchannel of its transport.
type Callbacks struct{}

// Backchannel returns what to configure the transport with.
func (c *Callbacks) Backchannel() rpc.Backchannel { return rpc.Backchannel{} }

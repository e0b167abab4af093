// Package hca is a simulated RDMA adapter: a [verbs.Device] that needs no hardware, root or cgo.
//
// It has one key table, one set of queues and one set of checks, and a choice of two links. With a [Fabric], devices
// in one process copy straight between each other's memory. Without, the link is standard iWARP on a TCP socket
// (MPA revision 2), and reaches any iWARP port, such as a Linux server's siw device.
//
//	PostSend -> send queue -> link ... link -> key table -> memory
//	                 |                   +---> receive queue
//	                 +-> completion queue <----------+
//	                            +-> vector -> handler
//
// It is as unforgiving as hardware: a stale key, a missing right, one byte out of range, registering a valid region
// or invalidating an invalid one ends the connection. A [Profile] gives it the abilities and limits of a kind of
// adapter, [Hooks] make it fail on cue, and [Device.Exposed] and [Device.Stats] show what it holds. It adds no
// modelled cost to any verb, so timings show only the simulator's own work.
//
// # Physical adapters
//
//	queues that count as locked memory      MLX5
//	a reported limit above the real one     MLX5, Profile.RealSendDepth
//	a route that moves to another adapter   Host.SetRoute, Host.SetLocal
//	an adapter that goes and comes back     Host.Remove, Host.Restore
//	stale rejects and slow handshakes       Hooks.Handshake
//	memory that cannot be pinned            Device.RefusePinning, Host.RefusePinning
//	an address that falls silent            Fabric.Silence
//
// # Locks
//
// The order is host, queue pair, then device or vector. Memory is touched only under a hold on its span, for one copy or
// one non-blocking system call, and with no queue pair's lock taken meanwhile. So whoever revokes access waits only that
// long, even if the peer has stalled in the middle of a frame.
package hca

// Package ibv is a [verbs.Device] on a real adapter (InfiniBand, RoCE or iWARP), through libibverbs and librdmacm.
//
// It needs cgo and the build tag ibverbs. Without them [Built] is false and Open and Route fail with [ErrNotBuilt].
//
//	name, err := ibv.Route(ctx, netip.MustParseAddr("192.0.2.1"))
//	device, err := ibv.Open(name)
//
// User space has no fast-register request, so fast regions are type-2 memory windows, on adapters that have them.
// The peer's Send With Invalidate of a window is reported, but [verbs.Attributes] never calls it safe: a local
// invalidation can race with it, and the second of the two crashes the kernel under Linux's rxe driver. Whoever invites
// it must not post a local invalidation of a key that the peer may yet invalidate.
//
// Completion, connection and asynchronous events all wait in Go's poller, so an idle device uses no processor and no
// thread of its own. librdmacm opens each adapter once and keeps those descriptors until the process exits or the adapter
// is removed. One thread, which lists the adapters, lasts as long as the process.
//
// Drivers differ in whether and when they flush a failed queue pair, so the package keeps its own copy of each work
// queue, and completes from it whatever the driver has not.
package ibv

import "errors"

// Errors of Open, Route and Dial.
var (
	ErrNotBuilt = errors.New("this build has no support for RDMA hardware")
	ErrNoDevice = errors.New("no such RDMA device")
	ErrNoRoute  = errors.New("no RDMA device has a route to the address")
)

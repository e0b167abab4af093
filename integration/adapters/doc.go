// Package adapters tests the library on the kernel's RDMA drivers while devices and routes change.
//
// The tests have the build tag "guest", because they add and delete devices and restart the NFS server, which they may do
// only inside the lab's guest. TestAdapters in package interop builds them with the tag "ibverbs" and runs them there.
package adapters

// Package nfsrdma mounts exports of NFS 3, 4.1 and 4.2 over RDMA (RFC 8166), or over TCP, from a Go program.
//
// [Mount] takes a source and options as mount.nfs does, and returns a client shaped like package os:
//
//	options, err := nfsrdma.ParseOptions("rdma,port=20049,vers=3")
//	...
//	client, err := nfsrdma.Mount(ctx, "server:/export/data", options)
//	...
//	defer client.Close()
//	data, err := fs.ReadFile(client.FS(), "notes.txt")
//
// Mounting goes in stages: find the server's addresses, ask portmap where MOUNT listens, ask MOUNT for the export,
// open the device, connect, and make the first NFS call. Each waits a few seconds at most, even for a hard mount.
// A failure is an [*Error] that names the stage, the address and what to try.
//
// Real adapters need cgo and the build tag ibverbs; [Devices] lists them. Any build has the simulated one.
//
// [Dial] gives a bare transport, for RPC programs other than NFS.
//
// The structs of this module may gain fields, so name the fields in a literal.
package nfsrdma

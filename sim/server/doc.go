// Package server is an NFS/RDMA server with one export in memory, for tests, demonstrations and benchmarks.
//
// It has no authentication: it believes any AUTH_SYS identity, root's included, from anyone who can connect.
// An address with no host therefore binds to loopback. Name another only on a network that you trust.
//
//	s := server.New(server.Config{})
//	defer s.Close()
//	rdma, err := s.ListenRDMA(device, ":20049")
//	tcp, err := s.ListenTCP(":2049")
//
// Every listener serves NFS versions 3, 4.1 and 4.2, MOUNT version 3 and the programs given to [Server.Handle].
//
// # The export
//
// [Export] starts empty, and anyone may write to it. Files have POSIX permissions, with the exceptions that every
// NFS server makes: the owner may always read and write, and who may execute may read. Reading changes no access
// time. Data that was written UNSTABLE really is: [Server.Reboot] loses it. A procedure that changes something runs
// once, even if its call comes again on another connection from the same host.
//
// [NewCluster] makes several servers with one export, as the machines of a clustered server are.
//
// # Version 4
//
// The root is a read-only directory that holds the export. The server has the operations that this module's client
// uses, with byte-range locks, read delegations and callbacks, and no share reservations or write delegations. Its limits
// and its answers to a repeated call are those of Linux. So are these:
//
//   - A client that is silent for [Config.Lease] keeps its state until that is in another's way, and then loses all of it.
//   - An OPEN for reading alone gets a delegation, unless it declines one, the client cannot be called back, another client
//     has the file open for writing, or a delegation has held up a change to the file in the last 30 seconds.
//   - A change by any other client, of version 3 too, recalls it, and gets DELAY or JUKEBOX until it is returned or, a
//     lease later, revoked. A recall that falls due while no backchannel is bound is lost, and nothing is revoked.
//
// A client is on record, and so may reclaim its opens and locks after a reboot, from its RECLAIM_COMPLETE until it is
// destroyed or expires.
// SEEK takes every page of zeros for a hole.
//
// # RDMA
//
// The server behaves as Linux does. The grant is constant. A Write chunk or Reply chunk that is offered is used,
// with exact lengths and no pad. A reply goes by Send With Invalidate if the client allows it, the device can do it
// and the call has exactly one key. A bad header gets ERR_VERS or ERR_CHUNK. It departs from Linux where Linux
// departs from RFC 8797: it never sends more than the client's receive size, but answers ERR_CHUNK, and it sets the
// R flag when it will invalidate. A [Personality] makes it another kind of server, and [Config.Intercept] a faulty one.
package server

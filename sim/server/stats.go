package server

import (
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// Stats counts what a server has done since [New].
type Stats struct {
	// Calls is how often each procedure has run, for procedure numbers below 256. Duplicates do not count.
	Calls map[rpc.Procedure]uint64
	// NFS is the part of Calls that is NFS, by the RFC's names: "GETATTR", "WRITE" and so on.
	NFS map[string]uint64
	// DuplicateHits is the number of calls that the duplicate request cache answered.
	DuplicateHits uint64
	// ImmediateCalls is the number of RDMA calls that were answered on the completion path, without waking a worker.
	// Under [Config.Intercept] there are none.
	ImmediateCalls uint64
	// Connections is the number of connections that clients have asked for, and OpenConnections of those still open.
	Connections     uint64
	OpenConnections int
}

// Stats returns the counts as they are now.
func (s *Server) Stats() Stats {
	stats := Stats{
		Calls: s.dispatcher.Calls(), NFS: map[string]uint64{}, DuplicateHits: s.dispatcher.Hits(),
		Connections: s.connections.Load(), OpenConnections: int(s.open.Load()), ImmediateCalls: s.immediate.Load(),
	}
	for p, n := range stats.Calls {
		if p.Program == nfs3.Program && p.Version == nfs3.Version {
			stats.NFS[nfs3.Proc(p.Number).String()] = n
		}
	}
	return stats
}

// Package metrics gathers the figures of a client and its transport, and defines their Prometheus metrics for both the
// stats command and package nfsprom.
package metrics

import (
	"slices"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// A Snapshot is the figures of one client at one moment.
type Snapshot struct {
	Proto     nfsrdma.Proto `json:"proto"`
	Version   nfs.Version   `json:"version"`
	ReadSize  int           `json:"rsize"`
	WriteSize int           `json:"wsize"`
	// Transport is nil over TCP.
	Transport   *xprt.Stats              `json:"transport,omitempty"`
	Paths       []rpc.PathStats          `json:"paths"`
	Connections []rpc.ConnectionActivity `json:"connections"`
	nfs.Stats
}

// Take never waits for the server.
func Take(client *nfs.Client) Snapshot {
	s := Snapshot{Proto: nfsrdma.TCP, Version: client.Version(), Stats: client.Stats()}
	s.ReadSize, s.WriteSize = client.Sizes()
	if stats, ok := nfsrdma.StatsOf(client.Transport()); ok {
		s.Proto, s.Transport = nfsrdma.RDMA, &stats
	}
	if t, ok := client.Transport().(rpc.PathReporter); ok {
		s.Paths = t.Paths()
	}
	if t, ok := client.Transport().(rpc.ActivityReporter); ok {
		s.Connections = t.Activity().Connections
	}
	return s
}

// Calls returns the procedures and the operations together. No two have the same name among those that have been called.
func (s *Snapshot) Calls() []nfs.ProcStats {
	return slices.Concat(s.Procedures, s.ACLProcedures, s.Operations)
}

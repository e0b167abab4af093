package rpc

import "net/netip"

// A Path is one way to a server. The paths of a transport may lead to different machines, if those serve the same data.
type Path struct {
	// Server is a host:port address.
	Server string `json:"server"`
	// Local is the address that connections come from. Zero leaves that to the route.
	Local netip.Addr `json:"local,omitzero"`
}

func (p Path) String() string {
	if p.Local.IsValid() {
		return p.Server + " from " + p.Local.String()
	}
	return p.Server
}

// A ServerID numbers the server addresses of one transport, from 1. It is zero if there is only one.
type ServerID uint16

// PathStats describe one path of a transport, and count what it has done.
type PathStats struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Server and Local are those of the [Path].
	Server string     `json:"server"`
	Local  netip.Addr `json:"local,omitzero"`
	// Device is the RDMA device of the path's newest connection. It is empty over TCP.
	Device string `json:"device,omitempty"`
	// Connections is the number of connections that the path should have, and Live the number that it has.
	Connections int `json:"connections"`
	Live        int `json:"live"`
	// Replies counts the calls that were answered on the path, and Losses the connections that failed.
	Replies uint64 `json:"replies"`
	Losses  uint64 `json:"losses"`
	// Error is the latest failure, while the path lacks a connection.
	Error string `json:"error,omitempty"`
}

// A PathReporter is a Transport that describes its paths.
type PathReporter interface {
	// Paths leaves out the spare ones, to which no connection is assigned.
	Paths() []PathStats
}

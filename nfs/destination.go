package nfs

import (
	"hash/maphash"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// A destination says which of a transport's server addresses a call should go to, as the fields of [rpc.Call] do.
// The zero value is any.
type destination struct {
	server   rpc.ServerID
	affinity uint64
}

var affinitySeed = maphash.MakeSeed()

// destinationOf keeps a file's data to one server address, unless it may be spread. The nodes of a cluster are slow to
// hand a file's cached data to each other.
func destinationOf(file Handle, spread bool) destination {
	if spread {
		return destination{}
	}
	return destination{affinity: maphash.String(affinitySeed, file.id) | 1}
}

// A verifier is a write verifier, and the server address that gave it. Each node of a cluster has its own unstable data,
// so equal values from two addresses say nothing about each other.
type verifier struct {
	server rpc.ServerID
	value  uint64
}

// fold returns one number that differs between addresses too. For the first address it is the server's own value.
func (v verifier) fold() uint64 {
	const odd = 0x9e3779b97f4a7c15 // Any odd factor gives each address another mask.
	return v.value ^ uint64(max(v.server, 1)-1)*odd
}

// written is the outcome of one WRITE. Its fields are those of [WriteResult].
type written struct {
	n        int
	stable   bool
	verifier verifier
}

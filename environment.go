package nfsrdma

import (
	"context"
	"net"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/portmap"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
)

// An environment is what mounting takes for granted. Tests make their own, to reach only servers that they started.
type environment struct {
	lookup                                    func(ctx context.Context, host string) ([]net.IPAddr, error)
	portmapPort, mountPort, tcpPort, rdmaPort uint16
	hardware                                  hardware

	// Time limits: for a question that mounting can do without, for a stage, for connecting, and for UMNT.
	optionalLimit, stageLimit, connectLimit, unmountLimit time.Duration
}

func standardEnvironment() *environment {
	return &environment{
		lookup:      net.DefaultResolver.LookupIPAddr,
		portmapPort: portmap.Port, mountPort: 20048, tcpPort: 2049, rdmaPort: 20049,
		hardware: hardware{installed: ibv.Installed, route: ibv.Route, open: ibv.Open},

		optionalLimit: 2 * time.Second,
		stageLimit:    5 * time.Second,
		connectLimit:  7 * time.Second, // Past the RDMA handshake's own limit, whose error says more.
		unmountLimit:  200 * time.Millisecond,
	}
}

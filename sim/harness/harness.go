package harness

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// T is the part of testing.TB that the harness uses.
type T interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
}

// A Link is how the two adapters are joined.
type Link uint8

// The links.
const (
	InProcess Link = iota
	// IWARP uses TCP sockets on loopback.
	IWARP
)

func (l Link) String() string { return map[Link]string{InProcess: "in-process", IWARP: "iWARP"}[l] }

// Config describes a Harness. The zero value is usable.
type Config struct {
	Link Link
	// Profile describes the client's adapter. The default is [hca.BothModes].
	Profile hca.Profile
	// SocketBuffer, if set, is the size of the iWARP sockets' buffers at both ends.
	SocketBuffer int
	// Adapters, if set, gives the client a [Harness.Host] with so many adapters in place of a [Harness.Device]. They are
	// named hca0, hca1 and so on. Routes lead through the first, and Options.LocalPorts are shared out over all.
	Adapters int
	// Nodes is the number of servers, up to 64. Several form a cluster, at 127.0.23.1 and the addresses that follow.
	// If Options.Version is 4 or later, they are so many addresses of one server.
	Nodes int
	// Options are the client's, except that the harness sets Device, Router and Port. TCP, Host, IPv6 and remote ports
	// are refused: with several nodes the harness sets RemotePorts.
	Options nfsrdma.Options
	// Server configures each node. Its Intercept must be nil, and its Personality picks the kind of server.
	Server server.Config
	// NoIntercept leaves calls to the server alone, which then answers on the fast paths that it uses outside tests.
	// Only the adapter's faults can fire, and the calls that reach the server are not checked.
	NoIntercept bool
	// RFCOnly leaves out the checks of calls that hold a client to the habits of this one, and not to a rule of the RFCs. A
	// connection may then open with any call, and a call may have any chunks and keys, and in version 3 be resent on its connection.
	RFCOnly bool
	// MaxStall, if set, fails the test if a call waits for so long after the last fault although a node works. A node that
	// comes back counts as working 5 s later. Use it under testing/synctest, and with no fault that costs a timeo.
	MaxStall time.Duration
	// Parallel leaves out the checks for leaked goroutines and sockets, which would see those of other tests.
	Parallel bool
}

// A Harness is a server and an adapter that reaches it. The test's cleanup closes it and runs the last checks.
type Harness struct {
	// Device is the client's adapter. Under [Config.Adapters] it is nil, and Host is set.
	Device *hca.Device
	Host   *hca.Host
	// Server is the first of the Nodes, and Address is where it listens.
	Server  *server.Server
	Address string
	Nodes   []*Node

	t          T // Nil in a standalone.
	standalone *Standalone
	options    nfsrdma.Options
	script     script
	wire       wire
	stalls     stalls
	reruns     reruns
	resends    resendOrder
	outages    outages
	reboots    sync.WaitGroup
	holds      holds

	fabric   *hca.Fabric // Nil on iWARP.
	router   *router     // Nil without a Host.
	adapters []string

	// own is what Transport and Client return.
	own    *mount
	mounts []*mount

	mu       sync.Mutex
	problems []string
}

// A mount is a transport of the harness, and the client on it, if there is one.
type mount struct {
	transport *watched
	callbacks *nfs.Callbacks
	client    *nfs.Client
}

// New starts the servers.
func New(t T, config Config) *Harness {
	t.Helper()
	h := &Harness{t: t, options: config.Options, holds: holds{testEnded: make(chan struct{})}}
	h.must(config.validate())
	h.script.start, h.script.stalls, h.script.record = time.Now(), &h.stalls, h.script.keep
	h.stalls.harness, h.stalls.limit = h, config.MaxStall
	h.reruns.init(config.Server.Personality == server.Ganesha)
	var checkLeaks func() error
	if !config.Parallel {
		checkLeaks = leakCheck()
	}

	if config.Link == InProcess {
		h.fabric = hca.NewFabric()
	}
	adapter := hca.Config{Fabric: h.fabric, SocketBuffer: config.SocketBuffer, CRC: config.Options.CRC}
	serverDevice := hca.New(adapter)
	adapter.Profile, adapter.Audit, adapter.Hooks = config.Profile, true, h.hooks()
	if config.Adapters > 0 {
		h.startHost(adapter, config.Adapters)
		h.options.Device, h.options.Router = nil, h.router
	} else {
		h.Device = hca.New(adapter)
		h.options.Device, h.options.Router = h.Device, nil
	}

	if !config.NoIntercept {
		h.wire.init(h, &config.Server, !config.RFCOnly)
	}
	h.startNodes(config.Server, max(config.Nodes, 1), !config.NoIntercept)
	t.Cleanup(func() { h.finish(serverDevice, checkLeaks) })

	h.must(h.listen(serverDevice))
	first := h.Nodes[0]
	h.Server, h.Address, h.options.Port = first.Server, first.Address, int(first.addrPort().Port())
	if len(h.Nodes) > 1 {
		for _, n := range h.Nodes {
			h.options.RemotePorts = append(h.options.RemotePorts, n.addrPort().Addr())
		}
	}
	return h
}

// Options returns the client's options, with what the harness sets, for [nfsrdma.Dial] to the host of Address.
// With one node that is 127.0.0.1.
func (h *Harness) Options() nfsrdma.Options { return h.options }

func (h *Harness) version4() bool {
	return h.options.Version != "" && h.options.Version != nfs.Version3
}

// Transport returns the harness's transport, which it dials on first use. It carries NFS, and any program that has
// been given to the server's Handle. It is an [rpc.PathReporter].
func (h *Harness) Transport() rpc.Transport {
	h.t.Helper()
	if h.own == nil {
		h.own = h.dial()
	}
	return h.own.transport
}

func (h *Harness) dial() *mount {
	h.t.Helper()
	m, options, version := new(mount), h.options, uint32(nfs3.Version)
	if h.version4() {
		version = nfs4.Version
	}
	if h.version4() && options.Backchannel.Handler == nil {
		m.callbacks = new(nfs.Callbacks)
		options.Backchannel = m.callbacks.Backchannel()
	}
	dialed, err := nfsrdma.Dial(context.Background(), h.Nodes[0].addrPort().Addr().String(), nfs3.Program, version, options)
	h.must(err)
	lender, _ := dialed.(rpc.Lender)
	m.transport = &watched{Transport: dialed, Lender: lender, harness: h}
	if len(h.Nodes) > 1 && !h.version4() {
		m.transport.commits = newCommits()
	}
	h.mounts = append(h.mounts, m)
	return m
}

// Client returns the harness's client, which it mounts over Transport on first use. It acts as root, unless
// the options name a user, a group or no security. In version 4 it takes callbacks, unless the options have a backchannel
// of their own. Like Transport, call it first from the test's own goroutine.
func (h *Harness) Client() *nfs.Client {
	h.t.Helper()
	if h.Transport(); h.own.client == nil {
		h.mount(h.own)
	}
	return h.own.client
}

// NewClient returns a further client like [Harness.Client], with a transport of its own on the same adapters. The same
// faults and checks apply to it, and the harness closes it. Call it from the test's own goroutine.
func (h *Harness) NewClient() *nfs.Client {
	h.t.Helper()
	m := h.dial()
	h.mount(m)
	return m.client
}

func (h *Harness) mount(m *mount) {
	h.t.Helper()
	o := &h.options
	config := o.ClientConfig()
	config.Callbacks = m.callbacks
	if o.UID == nil && o.GID == nil && o.Security != nfsrdma.SecurityNone {
		config.Credential = rpc.AuthSys{Machine: "harness"}.Credential()
	}
	root, err := nfs.NewHandle(h.Server.Root())
	if err == nil {
		m.client, err = nfs.NewClient(context.Background(), m.transport, root, config)
	}
	h.must(err)
}

// Stats returns the counters of Transport.
func (h *Harness) Stats() xprt.Stats {
	stats, _ := nfsrdma.StatsOf(h.Transport())
	return stats
}

// maxProblems keeps one broken invariant from burying the rest of a test's output.
const maxProblems = 10

// reportProblem records a failed check. The test fails only at its end, since any goroutine may find a problem at any
// time.
func (h *Harness) reportProblem(problem string) {
	if h.standalone != nil {
		h.standalone.config.Breach(problem)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.problems) < maxProblems {
		h.problems = append(h.problems, fmt.Sprintf("at %v: %s", time.Since(h.script.start), problem))
	}
}

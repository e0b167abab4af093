package harness

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const maxNodes = 64

// A Node is one server of the harness. In version 4 a session cannot span servers, so there the nodes are addresses of
// one Server, and what is done to that reaches them all.
type Node struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	Server *server.Server
	// Address is where it listens. All nodes have the same port.
	Address string

	harness *Harness

	mu                 sync.Mutex
	silences, refusals int
	restored           time.Time // When the last outage ended, or zero.
}

// startNodes starts count nodes with one export.
func (h *Harness) startNodes(config server.Config, count int, intercept bool) {
	if intercept {
		config.Intercept = func(x *server.Exchange) { h.nodeAt(x.Address).intercept(x) }
	}
	configs := slices.Repeat([]server.Config{config}, count)
	if h.version4() {
		configs = configs[:1]
	}
	servers := server.NewCluster(configs...)
	for i := range count {
		h.Nodes = append(h.Nodes, &Node{Server: servers[i%len(servers)], harness: h})
	}
}

// listen gives each node an address. A port that is free at the first address may be taken at another, so it tries a few.
func (h *Harness) listen(device *hca.Device) (err error) {
	for range 10 {
		if err = h.listenOnOnePort(device); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return err
}

func (h *Harness) listenOnOnePort(device *hca.Device) (err error) {
	ip, port := netip.MustParseAddr("127.0.0.1"), uint16(0)
	if len(h.Nodes) > 1 {
		ip = netip.MustParseAddr("127.0.23.1")
	}
	for _, n := range h.Nodes {
		if n.Address, err = n.Server.ListenRDMA(device, netip.AddrPortFrom(ip, port).String()); err != nil {
			return err
		}
		ip, port = ip.Next(), n.addrPort().Port()
	}
	return nil
}

func (n *Node) addrPort() netip.AddrPort { return netip.MustParseAddrPort(n.Address) }

// nodeAt returns the node that listens on address, or nil.
func (h *Harness) nodeAt(address string) *Node {
	for _, n := range h.Nodes {
		if n.Address == address {
			return n
		}
	}
	return nil
}

// Silence stops all traffic to and from the node, without ending a connection, until restore is called. Dials wait.
// It needs the in-process link.
func (n *Node) Silence() (restore func()) {
	n.harness.t.Helper()
	n.harness.must(needsFabric(n.harness))
	return n.silence()
}

func (n *Node) silence() (restore func()) {
	end, resume := n.beginOutage(&n.silences), n.harness.fabric.Silence(n.Address)
	return n.harness.outages.add(func() {
		end()
		resume()
	})
}

// Reboot is [server.Server.Reboot] for the node's server.
func (n *Node) Reboot() { n.Server.Reboot() }

// Disconnect cuts the connections of the node's server.
func (n *Node) Disconnect() { n.Server.Disconnect() }

// Refuse ends the node's connections, and rejects dials until restore is called. The node forgets nothing.
func (n *Node) Refuse() (restore func()) {
	defer n.Disconnect()
	return n.refuseDials()
}

func (n *Node) refuseDials() (restore func()) {
	return n.harness.outages.add(n.beginOutage(&n.refusals))
}

func (n *Node) refusing() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.refusals > 0
}

// beginOutage raises count, which is one of the node's, until end is called.
func (n *Node) beginOutage(count *int) (end func()) {
	n.harness.stalls.excuse(0)
	n.mu.Lock()
	defer n.mu.Unlock()
	*count++
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		*count--
		n.restored = time.Now()
	}
}

// upSince returns when the node's last outage ended, and false during one.
func (n *Node) upSince() (time.Time, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.restored, n.silences+n.refusals == 0
}

// handshake is the adapter's hook for a dial that has made its queue pair.
func (h *Harness) handshake(address string) (time.Duration, error) {
	node := h.nodeAt(address)
	if node != nil && node.refusing() {
		return 0, fmt.Errorf("the node is down: %w", verbs.ErrRejected)
	}
	fault := h.script.next(faultPoint{site: siteHandshake, node: node})
	return fault.delay, fault.err
}

// outages holds the means to end each outage of a node or an adapter, so that none outlasts the test.
type outages struct {
	mu   sync.Mutex
	ends []func()
}

// add returns end in a form that may be called any number of times.
func (o *outages) add(end func()) func() {
	o.mu.Lock()
	defer o.mu.Unlock()
	end = sync.OnceFunc(end)
	o.ends = append(o.ends, end)
	return end
}

// endAfter has end, which came from add, called after d.
func (o *outages) endAfter(d time.Duration, end func()) {
	timer := time.AfterFunc(d, end)
	o.add(func() { timer.Stop() })
}

func (o *outages) endAll() {
	o.mu.Lock()
	ends := o.ends
	o.ends = nil
	o.mu.Unlock()
	for _, end := range ends {
		end()
	}
}

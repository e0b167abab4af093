package harness

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// A Standalone is the server's half of a [Harness], without a test, for clients in other processes. It takes the faults
// that strike at the server, over RDMA and TCP, and checks calls as under [Config.RFCOnly].
type Standalone struct {
	// Server does not listen yet.
	Server *server.Server

	config  StandaloneConfig
	harness *Harness
}

// StandaloneConfig describes a Standalone. Its functions may be nil. They are called concurrently, and must not wait for a
// call or use the Standalone.
type StandaloneConfig struct {
	// Server configures the server. Its Intercept must be nil.
	Server server.Config
	// Fired is told of each fault as it fires, and Breach of each rule of the RFCs that a client breaks.
	Fired  func(Event)
	Breach func(string)
	// Trace is told of each call once the server is done with it. A resend is a call of its own, and the times are the server's.
	Trace rpc.TraceFunc
}

// NewStandalone returns a Standalone with no faults.
func NewStandalone(config StandaloneConfig) (*Standalone, error) {
	if err := (&Config{Server: config.Server}).validate(); err != nil {
		return nil, err
	}
	if config.Fired == nil {
		config.Fired = func(Event) {}
	}
	if config.Breach == nil {
		config.Breach = func(string) {}
	}
	h := new(Harness)
	h.script.start, h.script.stalls, h.script.record = time.Now(), &h.stalls, config.Fired
	h.wire.init(h, &config.Server, false)
	node := &Node{harness: h}
	config.Server.Intercept, config.Server.InterceptTCP = node.intercept, true
	node.Server = server.New(config.Server)
	h.Nodes, h.standalone = []*Node{node}, &Standalone{Server: node.Server, config: config, harness: h}
	return h.standalone, nil
}

// Inject is [Harness.Inject].
func (s *Standalone) Inject(fault Fault, trigger Trigger) error {
	if err := cmp.Or(fault.validate(s.harness), trigger.validate(fault, s.harness)); err != nil {
		return err
	}
	if fault.site != siteCall {
		return fmt.Errorf("the fault %q strikes the client's adapter, which is in another process", fault)
	}
	s.harness.script.add(fault, trigger)
	return nil
}

// Chaos is [Harness.Chaos]. It draws only the faults that strike at the server.
func (s *Standalone) Chaos(chaos Chaos) error {
	err := chaos.validate(s.harness)
	if err == nil {
		s.harness.script.setChaos(chaos)
	}
	return err
}

// Close closes the server. Its error also names the injected faults that never fired.
func (s *Standalone) Close() (err error) {
	h := s.harness
	for _, rule := range h.script.end() {
		err = errors.Join(err, rule.neverFired())
	}
	err = errors.Join(err, s.Server.Close())
	h.reboots.Wait()
	h.outages.endAll()
	h.checkState()
	return err
}

// brokenRules holds the statuses that the server gives only to a call which breaks a rule.
var brokenRules = map[nfs4.Status]string{
	nfs4.ErrBadXDR:         "has arguments that cannot be decoded (RFC 8881 §15.1.1.1)",
	nfs4.ErrSequencePos:    "has a SEQUENCE that is not its first operation (RFC 8881 §18.46.3)",
	nfs4.ErrOpNotInSession: "does not begin with SEQUENCE (RFC 8881 §18.46.3)",
	nfs4.ErrNotOnlyOp:      "has no SEQUENCE and more than one operation (RFC 8881 §15.1.3.3)",
	nfs4.ErrBadSlot:        "uses a slot that the session lacks (RFC 8881 §2.10.6.1)",
	nfs4.ErrTooManyOps:     "has more operations than the session allows (RFC 8881 §18.36.3)",
	nfs4.ErrReqTooBig:      "is larger than the session allows (RFC 8881 §2.10.6.4)",
}

// checkOutcome reports the breaches that the server has found in running a call.
func (s *Standalone) checkOutcome(x *Exchange) {
	message := x.Message()
	if len(message) == 0 || x.failed {
		return
	}
	var problem string
	_, err := rpc.ParseReply(message)
	if refusal, ok := errors.AsType[*rpc.AcceptError](err); ok && refusal.Stat == rpc.GarbageArgs {
		problem = "has arguments that cannot be decoded (RFC 5531 §9)"
	} else if binary.BigEndian.Uint32(message) != x.Call.XID {
		problem = "has another XID in its RPC message (RFC 8166 §4.2.1)"
	} else if status, _, ok := outcomeOf(message); ok && isCompound(x.Exchange) {
		problem = brokenRules[status]
	}
	if problem != "" {
		s.config.Breach(fmt.Sprintf("%v %s", faultPoint{site: siteCall, exchange: x.Exchange}, problem))
	}
}

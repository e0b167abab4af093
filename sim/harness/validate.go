package harness

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// This file rejects settings that would let a test pass without testing what its author meant.

func (c *Config) validate() error {
	switch o := &c.Options; {
	case c.Link > IWARP:
		return fmt.Errorf("the Config.Link %d is neither InProcess nor IWARP", c.Link)
	case o.Proto == nfsrdma.TCP:
		return errors.New("the Options.Proto is tcp, but faults and checks work only over RDMA")
	case o.Host != "" || o.IPv6:
		return errors.New("the server is on loopback, so Options.Host and Options.IPv6 must not be set")
	case o.RemotePorts != nil || o.RemotePortsDNS:
		return errors.New("the Options.RemotePorts are the harness's own: set Config.Nodes instead")
	case c.Nodes < 0 || c.Nodes > maxNodes:
		return fmt.Errorf("the Config.Nodes %d is not from 0 to %d", c.Nodes, maxNodes)
	case c.Adapters < 0 || c.MaxStall < 0:
		return errors.New("the Config.Adapters and Config.MaxStall must not be negative")
	case c.Server.Intercept != nil:
		return errors.New("the Server.Intercept is the harness's own: inject AtServer instead")
	}
	return nil
}

func (f Fault) validate(h *Harness) error {
	switch {
	case f.site == 0:
		return errors.New("the zero Fault is no fault")
	case f.name == "":
		return errors.New("a fault needs a name")
	case f.site == siteCall && f.play == nil:
		return fmt.Errorf("the fault %q has a nil function", f)
	case (f.site == siteRegistration || f.site == siteDial) && f.err == nil:
		return fmt.Errorf("the fault %q has a nil error", f)
	case f.requires != nil && f.requires(h) != nil:
		return fmt.Errorf("the fault %q cannot happen: %w", f, f.requires(h))
	}
	return nil
}

func (t Trigger) validate(f Fault, h *Harness) error {
	switch names := procedureNames(); {
	case t.Procedure != "" && f.site != siteCall:
		return fmt.Errorf("%q is no fault at the server, so it takes no Trigger.Procedure", f)
	case t.Procedure != "" && !slices.Contains(names, t.Procedure):
		return fmt.Errorf("the Trigger.Procedure %q is none of %s", t.Procedure, strings.Join(names, ", "))
	case (t.Path != "" || t.RPC != rpc.Procedure{}) && f.site != siteCall:
		return fmt.Errorf("%q is no fault at the server, so it takes no Trigger.Path or Trigger.RPC", f)
	case t.RPC != rpc.Procedure{} && t.Procedure != "":
		return errors.New("a Trigger takes a Procedure or an RPC, not both")
	case t.RPC != rpc.Procedure{} && t.RPC.Program == 0:
		return errors.New("the Trigger.RPC names no program")
	case t.RPC.Program != 0 && t.RPC.Program != nfs3.Program && (t.Path != "" || f.failsOp):
		return fmt.Errorf("only NFS has paths and statuses, and program %d is not NFS", t.RPC.Program)
	case t.Node != nil && f.site != siteCall && f.site != siteHandshake:
		return fmt.Errorf("%q is no fault at the server or at a handshake, so it takes no Trigger.Node", f)
	case t.Node != nil && t.Node.harness != h:
		return errors.New("the Trigger.Node is not one of this harness")
	case t.Op != 0 && f.site != siteRequest:
		return fmt.Errorf("%q is no fault at a work request, so it takes no Trigger.Op", f)
	case t.Op >= verbs.OpReceive:
		return fmt.Errorf("the Trigger.Op %q never goes on a send queue", t.Op)
	case t.Skip < 0 || t.Times < Always:
		return errors.New("a Trigger's Skip and Times must not be negative, except for Always")
	}
	return nil
}

func procedureNames() (names []string) {
	for p := range nfs3.Proc(nfs3.NumProcs) {
		names = append(names, p.String())
	}
	for op := range nfs4.NumOps {
		if op.Known() && !slices.Contains(names, op.String()) {
			names = append(names, op.String())
		}
	}
	return names
}

func (c Chaos) validate(h *Harness) error {
	switch {
	case !(c.Rate >= 0 && c.Rate <= 1):
		return fmt.Errorf("the Chaos.Rate %v is not from 0 to 1", c.Rate)
	case c.Rate == 0 && (c.Seed != 0 || c.Limit != 0 || c.Faults != nil):
		return errors.New("a Chaos without a Rate draws nothing")
	case c.Limit < 0:
		return errors.New("the Chaos.Limit must not be negative")
	case c.Faults != nil && len(c.Faults) == 0:
		return errors.New("the Chaos.Faults are empty: nil means the default")
	}
	for _, f := range c.Faults {
		if err := f.validate(h); err != nil {
			return err
		}
	}
	return nil
}

// must ends the test if err is not nil.
func (h *Harness) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatalf("harness: %v", err)
	}
}

package harness

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"go.uber.org/goleak"

	"github.com/nfsrdma/nfsrdma/sim/hca"
)

// finish closes everything, and reports what the checks found.
func (h *Harness) finish(serverDevice *hca.Device, checkLeaks func() error) {
	h.t.Helper()
	for _, rule := range h.script.end() {
		h.reportProblem(rule.neverFired().Error())
	}
	unreleased := h.holds.end()
	for _, m := range h.mounts {
		h.freeCalls(m.transport, unreleased)
	}
	for _, m := range h.mounts {
		h.unmount(m)
	}
	h.checkState()
	for _, n := range h.Nodes {
		h.check("close the server", n.Server.Close())
	}
	h.reboots.Wait()
	h.outages.endAll()
	for _, device := range h.devices() {
		h.checkAdapter(device)
		h.check("close the client's adapter", device.Close())
	}
	h.check("close the server's adapter", serverDevice.Close())
	if checkLeaks != nil {
		h.check("look for leaks (set Config.Parallel if other tests run meanwhile)", checkLeaks())
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	for _, problem := range h.problems {
		h.t.Errorf("harness: %s", problem)
	}
	if h.t.Failed() {
		h.t.Logf("harness: %s", h.script.report())
	}
}

func (r *Rule) neverFired() error { return fmt.Errorf("the fault %q never fired", r.fault.name) }

// freeCalls ends the connections of the calls that the test left behind, so that closing does not wait for them.
func (h *Harness) freeCalls(transport *watched, unreleased bool) {
	calls, writing := transport.inFlight()
	held := calls > 0 && unreleased
	if held {
		h.reportProblem("a call still waited at the end, and a HoldCall or HoldReply was never released")
	}
	if writing {
		h.reportProblem("a WRITE or COMMIT was still in flight at the end")
	}
	if held || writing {
		h.outages.endAll()
		for _, device := range h.devices() {
			device.CutLinks()
		}
	}
}

func (h *Harness) unmount(m *mount) {
	before := m.transport.flushes.Load()
	if m.client == nil {
		h.check("close the transport", m.transport.Close())
	} else {
		h.check("close the client", m.client.Close())
	}
	if m.transport.flushes.Load() > before {
		h.reportProblem("a file was left unflushed at the end, where no fault can reach its data: close it or sync it")
	}
	if m.transport.commits != nil {
		for _, problem := range m.transport.commits.problems() {
			h.reportProblem(problem)
		}
	}
}

// checkState checks invariant 14. A client that could not reach the server when it closed has to leave its state there.
func (h *Harness) checkState() {
	s := h.Nodes[0].Server.Stats()
	if s.ReusedSlots > 0 {
		h.reportProblem(fmt.Sprintf("%d calls had the slot and sequence number of another", s.ReusedSlots))
	}
	if s.AcceptedFlaws > 0 {
		h.reportProblem(fmt.Sprintf("%d malformed callbacks were answered with success", s.AcceptedFlaws))
	}
	mounted := slices.ContainsFunc(h.mounts, func(m *mount) bool { return m.client != nil })
	cutOff := slices.ContainsFunc(h.mounts, func(m *mount) bool { return m.transport.unanswered.Load() })
	if mounted && h.version4() && !cutOff && s.Clients > 0 {
		const format = "the client has closed, and the server still holds %d clients, %d sessions, %d opens, %d locks and %d delegations"
		h.reportProblem(fmt.Sprintf(format, s.Clients, s.Sessions, s.Opens, s.Locks, s.Delegations))
	}
}

func (h *Harness) check(doing string, err error) {
	if err != nil {
		h.reportProblem(doing + ": " + err.Error())
	}
}

func (h *Harness) checkAdapter(device *hca.Device) {
	s := device.Stats()
	if h.Host != nil && !s.Closed {
		h.reportProblem("a device that the client had opened was left open")
	}
	if h.script.overflowed.Load() {
		// An injected overflow may cause any number of further ones, so none is held against the client.
		s.Overflows = 0
	}
	for what, n := range map[string]uint64{
		"regions were left open":                    uint64(s.Regions),
		"bytes were left pinned":                    uint64(s.Pinned),
		"queue pairs were left open":                uint64(s.QueuePairs),
		"blocking verbs ran on the completion path": s.BlockedHandlers,
		"completions were lost to a full queue":     s.Overflows,
		"posts found their work queue full":         s.RefusedPosts,
	} {
		if n > 0 {
			h.reportProblem(fmt.Sprintf("%d %s", n, what))
		}
	}
}

// leakCheck notes the goroutines and sockets that the process has now, and returns a check that it has gained none.
func leakCheck() func() error {
	goroutines, before := goleak.IgnoreCurrent(), sockets()
	return func() error {
		if err := goleak.Find(goroutines); err != nil {
			return err
		}
		left := slices.DeleteFunc(sockets(), func(s string) bool { return slices.Contains(before, s) })
		if len(left) > 0 {
			return fmt.Errorf("%d sockets were left open", len(left))
		}
		return nil
	}
}

// sockets returns the names of the process's sockets. Without /proc it finds none.
func sockets() (names []string) {
	const dir = "/proc/self/fd/"
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if target, _ := os.Readlink(dir + entry.Name()); strings.HasPrefix(target, "socket:") {
			names = append(names, target)
		}
	}
	return names
}

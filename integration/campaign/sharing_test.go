package campaign

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const (
	// defaultLease is the server's.
	defaultLease = 90 * time.Second
	lateWrite    = "revoke the locks, and hold a WRITE while another takes them"
)

var (
	// callbackFaults take nothing from a client, and revocations take its state without warning.
	callbackFaults = []harness.Fault{
		harness.RecallDelegations(), harness.RecallAny(),
		harness.FlawedCallback(server.Repeated), harness.FlawedCallback(server.UnknownDelegation),
		harness.FlawedCallback(server.Truncated), harness.FlawedCallback(server.Misordered),
		harness.FlawedCallback(server.UnknownSession), harness.FlawedCallback(server.UnknownSlot),
		harness.FlawedCallback(server.UnknownOperation),
	}
	revocations = []harness.Fault{harness.RevokeLocks(), harness.RevokeDelegations(), harness.ExpireLease()}
)

// drawSharing has some seeds of version 4 trade most of their work for programs that share files between clients.
func (s *scenario) drawSharing(r *rand.Rand) {
	c := &s.config
	realTime := c.Link == harness.IWARP // There every wait for a lock or a recall slows the campaign down.
	if !s.version4() || s.lying || r.IntN(3) == 0 || realTime && r.IntN(3) > 0 {
		return
	}
	s.sharers, s.clients, s.sharerSteps, c.Options.Cache = 2+r.IntN(3), 2+r.IntN(2), 6+r.IntN(14), r.IntN(3) > 0
	if s.workers, s.steps = pick(r, 1, 1, s.workers), s.steps/2; realTime {
		s.sharerSteps = 4
	}
	if c.Profile.MaxPinned > 0 || c.Profile.MaxFastRegions == fewRegions { // The adapter has room for only one transport.
		s.clients = 1
	}
	switch r.IntN(4) {
	case 0:
		s.chaos.Faults = append(s.chaos.Faults, revocations...)
	case 1:
		s.lateWrites = !realTime
		s.chaos.Faults = append([]harness.Fault{harness.CutBeforeReply(), harness.Reboot(), harness.CutLink()}, revocations...)
	case 2:
		s.prompt, c.Server.Lease, c.Server.FullGrace = true, 0, false
		s.chaos.Faults = []harness.Fault{harness.CutBeforeCall(), harness.CutBeforeReply(), harness.Reboot(), harness.ReorderReply()}
	}
	s.chaos.Faults = append(s.chaos.Faults, harness.RecallDelegations(), pick(r, callbackFaults...), pick(r, callbackFaults...))
}

// scriptSharing adds the faults whose timing a draw would seldom hit.
func (s *scenario) scriptSharing(h *harness.Harness) {
	if s.lateWrites {
		h.Inject(harness.AtServer(lateWrite, func(x *harness.Exchange) {
			if x.Node.Server.RevokeLocks() == 0 || x.Wait(nil, 500*time.Millisecond) {
				x.Serve()
			}
		}), harness.Trigger{Procedure: "WRITE", Times: 12})
	}
	if s.prompt && s.config.Link == harness.InProcess { // A recall that falls due meanwhile is lost.
		h.Inject(harness.DelayHandshake(1500*time.Millisecond), harness.Trigger{Times: harness.Always})
	}
}

// A sharing is the files that the sharers of a run have in common.
type sharing struct {
	counter counter
	notices []*notice
	all     []*sharer
}

// A sharer is a program on one of several clients.
type sharer struct {
	*run
	*sharing
	ctx    context.Context
	client *nfs.Client
	random *rand.Rand
	// own is the notice that only this sharer changes.
	own *notice
	// adding and reading are files that it has kept open from an earlier step, or nil.
	adding, reading *nfs.File

	start   time.Time
	journal []string
}

func newSharing(t *testing.T, r *run) *sharing {
	h, g := r.harness.Load(), &sharing{counter: counter{turns: []turn{{}}}}
	if r.sharers == 0 {
		return g
	}
	r.scriptSharing(h)
	clients := []*nfs.Client{h.Client()}
	for len(clients) < r.clients {
		clients = append(clients, h.NewClient())
	}
	require.NoError(t, h.Client().WriteFile(t.Context(), counterName, make([]byte, recordSize), 0o644))
	for i := range r.sharers {
		s := &sharer{
			run: r, sharing: g, ctx: t.Context(), client: clients[i%len(clients)], start: time.Now(),
			random: rand.New(rand.NewPCG(r.seed, uint64(100+i))), own: &notice{path: fmt.Sprint("notice", i)},
		}
		require.NoError(t, s.publish())
		g.notices, g.all = append(g.notices, s.own), append(g.all, s)
	}
	return g
}

// begin starts the sharers, and returns a function that waits for them.
func (g *sharing) begin(t *testing.T) (wait func()) {
	var running sync.WaitGroup
	for i, s := range g.all {
		running.Go(func() {
			if err := s.work(); err != nil {
				t.Errorf("sharer %d on client %d: %v\nits steps:\n\t%s", i, i%s.clients, err, strings.Join(s.journal, "\n\t"))
			}
		})
	}
	return running.Wait
}

func (s *sharer) notef(format string, args ...any) {
	s.journal = append(s.journal, fmt.Sprint(time.Since(s.start), ": ", fmt.Sprintf(format, args...)))
}

var sharerSteps = []func(*sharer) error{
	(*sharer).add, (*sharer).add, (*sharer).add, (*sharer).inspect, (*sharer).cancelLock,
	(*sharer).readNotice, (*sharer).readNotice, (*sharer).readNotice, (*sharer).readNotice, (*sharer).publish, (*sharer).publish,
}

func (s *sharer) work() (err error) {
	for i := 0; i < s.sharerSteps && err == nil; i++ {
		s.idle()
		err = pick(s.random, sharerSteps...)(s)
	}
	for _, f := range []*nfs.File{s.adding, s.reading} {
		if f != nil {
			err = errors.Join(err, f.Close())
		}
	}
	return err
}

// idle lets others run. On the fake clock it sometimes lasts until the server delegates a contested file again.
func (s *sharer) idle() {
	if s.config.Link == harness.InProcess {
		time.Sleep(pick(s.random, 0, 0, 0, time.Millisecond, time.Millisecond, time.Second, 31*time.Second))
	}
}

// audit checks the counter once the sharers have ended.
func (g *sharing) audit(t *testing.T) {
	if len(g.all) == 0 {
		return
	}
	s := g.all[0]
	record, err := s.client.ReadFile(s.ctx, counterName)
	require.NoError(t, err)
	assert.NoError(t, g.counter.audit(record))
	if s.prompt {
		assert.Zero(t, s.harness.Load().Server.Stats().Overdue, "delegations were kept for a lease after their recall")
	}
}

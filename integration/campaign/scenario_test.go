package campaign

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const kib, fewRegions = 1 << 10, 16

type profile struct {
	name string
	base func() hca.Profile
	vary func(*hca.Profile)
}

// profiles is every adapter that the campaign runs on.
var profiles = []profile{
	{"both", hca.BothModes, nil},
	{"FRMR only", hca.FRMROnly, nil},
	{"REGISTER only", hca.RegisterOnly, nil},
	{"short page list", hca.FRMROnly, func(p *hca.Profile) { p.MaxPages = 4 }},
	{"gaps", hca.FRMROnly, func(p *hca.Profile) { p.Gaps, p.MaxPages = true, 16 }},
	{"few regions", hca.FRMROnly, func(p *hca.Profile) { p.MaxFastRegions = fewRegions }},
	{"short send queue", hca.BothModes, func(p *hca.Profile) { p.MaxSendDepth = 16 }},
	{"pin limit", hca.BothModes, func(p *hca.Profile) { p.MaxPinned = 512 * kib }},
	{"rounded queues", hca.BothModes, func(p *hca.Profile) { p.RoundQueues = true }},
	{"overflow fails all", hca.BothModes, func(p *hca.Profile) { p.Overflow = hca.FailSharing }},
	{"windows", hca.MemoryWindows, nil},
	{"windows under a pin limit", hca.MemoryWindows, func(p *hca.Profile) { p.MaxPinned = 512 * kib }},
	{"one vector", hca.BothModes, func(p *hca.Profile) { p.Vectors = 1 }},
	{"mlx5", hca.MLX5, nil},
	{"mlx5 with a send queue far shorter than reported", hca.MLX5, func(p *hca.Profile) { p.RealSendDepth = 64 }},
	{"mlx5 under a low pin limit", hca.MLX5, func(p *hca.Profile) { p.MaxPinned = 2048 * kib }},
}

func (p profile) build() hca.Profile {
	built := p.base()
	if p.vary != nil {
		p.vary(&built)
	}
	return built
}

// modes returns those that the adapter can use.
func (p profile) modes() (usable []reg.Mode) {
	for _, mode := range []reg.Mode{reg.FRMR, reg.Register} {
		if _, err := reg.Choose(mode, p.build().Attributes); err == nil {
			usable = append(usable, mode)
		}
	}
	return usable
}

var (
	links         = []harness.Link{harness.InProcess, harness.IWARP}
	personalities = []server.Personality{server.RFC8166, server.Linux, server.RFC5666, server.WritesPad, server.Ganesha}

	// lies are the faults that may fail a call.
	lies = append(
		[]harness.Fault{harness.RDMAError(rpcrdma.CodeVers), harness.RDMAError(rpcrdma.CodeChunk)}, wrongLengths...)
	wrongLengths = []harness.Fault{
		harness.WrongLength(-1), harness.WrongLength(-8), harness.WrongLength(1), harness.WrongLength(1 << 20),
	}
)

// A scenario is all that a seed decides, apart from the steps of the work.
type scenario struct {
	seed    uint64
	profile string
	config  harness.Config
	chaos   harness.Chaos
	lying   bool
	// unpinnable is whether some reads go to memory that cannot be pinned.
	unpinnable bool
	// Each of the workers takes so many steps, on files of at most span bytes.
	workers, steps, span int
	// The sharers take so many steps, on so many clients.
	sharers, sharerSteps, clients int
	// lateWrites has WRITEs outlast their locks.
	lateWrites bool
	// prompt says that no fault keeps a client from the server for long.
	prompt bool
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func newScenario(seed uint64) *scenario {
	r := rand.New(rand.NewPCG(seed, 1))
	// Taking turns, and not drawing, makes sure that a short campaign has every profile on both links.
	const iWARPEvery = 5
	p := profiles[seed/iWARPEvery%uint64(len(profiles))]
	modes := p.modes()
	s := &scenario{
		seed: seed, profile: p.name, lying: r.IntN(5) == 0,
		workers: 2 + r.IntN(4), steps: 8 + r.IntN(20), span: pick(r, 20*kib, 40*kib, 70*kib, 200*kib),
		chaos: harness.Chaos{Seed: seed, Rate: pick(r, 0.005, 0.02, 0.05, 0.2), Limit: pick(r, 3, 10, 30, 60)},
	}
	s.config = harness.Config{
		Profile: p.build(), Parallel: seed%iWARPEvery != 0,
		Options: drawOptions(r, modes[seed/iWARPEvery/uint64(len(profiles))%uint64(len(modes))]),
		Server: server.Config{
			Personality: pick(r, personalities...), Credits: pick(r, 1, 2, 5, 16, 32), Inline: pick(r, kib, 4*kib, 8*kib),
		},
	}
	// Files take several calls to move, but not thousands.
	switch o := &s.config.Options; {
	case o.ReadSize == 0 && o.WriteSize == 0 && r.IntN(2) == 0:
		s.workers, s.steps, s.span = 2, s.steps/2, 2500*kib
	case o.ReadSize == kib || o.WriteSize == kib:
		s.span = 20 * kib
	}
	if seed%iWARPEvery == 0 {
		// Here every timeout and backoff takes real time.
		s.config.Link, s.config.SocketBuffer = harness.IWARP, pick(r, 0, 0, 0, 4*kib)
		s.config.Options.Timeout, s.chaos.Limit = 25*time.Millisecond, 1+r.IntN(6)
		if s.config.SocketBuffer > 0 {
			s.span = 20 * kib
		}
	}
	s.chaos.Faults = drawFaults(r, s.lying)
	s.config.Options.RemoteInvalidation, s.unpinnable = r.IntN(2) == 0, r.IntN(4) == 0
	s.drawPaths(r)
	s.drawVersion(r)
	s.drawSharing(r)
	return s
}

// newFastPathScenario is newScenario with a server that is not intercepted, so that only the adapter's faults fire.
func newFastPathScenario(seed uint64) *scenario {
	s := newScenario(seed)
	s.config.NoIntercept, s.lying, s.chaos.Faults = true, false, harness.Survivable()
	s.config.MaxStall, s.prompt, s.lateWrites = 0, false, false
	s.keepToOneCache() // The harness cannot see which calls have run twice.
	s.config.Server.Lease, s.config.Server.Grace = fakePatience, time.Minute
	return s
}

func drawOptions(r *rand.Rand, mode reg.Mode) nfsrdma.Options {
	sizes := []int{0, 0, kib, 4 * kib, 8 * kib, 32 * kib, 64 * kib}
	return nfsrdma.Options{
		MemReg: mode, CRC: r.IntN(2) == 0, Connections: pick(r, 1, 1, 2, 3),
		Credits: pick(r, 1, 2, 4, 8, 16, 32, 128), Inline: pick(r, kib, 2*kib, 4*kib, 8*kib),
		ReadSize: pick(r, sizes...), WriteSize: pick(r, sizes...), Timeout: pick(r, time.Second, time.Minute),
	}
}

// drawFaults gives some seeds only a few kinds, which then strike often enough to meet their own aftermath.
func drawFaults(r *rand.Rand, lying bool) []harness.Fault {
	faults := harness.Survivable()
	if lying && r.IntN(3) > 0 {
		// Few calls have a chunk to write, so other faults would use up the limit first.
		other := pick(r, harness.LateRDMA(), harness.OutOfRangeRDMA(), harness.Reboot())
		return append(slices.Clone(pick(r, lies, wrongLengths)), other)
	}
	if r.IntN(3) == 0 {
		faults = []harness.Fault{pick(r, faults...), pick(r, faults...), pick(r, faults...), harness.Reboot()}
	}
	if lying {
		faults = append(faults, lies...)
	}
	return faults
}

func adapterTrait(profile string, mode reg.Mode, link harness.Link) string {
	return fmt.Sprintf("profile %q in mode %v on the %v link", profile, mode, link)
}

func (s *scenario) adapter() string {
	return adapterTrait(s.profile, s.config.Options.MemReg, s.config.Link)
}

func (s *scenario) String() string {
	o, srv := &s.config.Options, &s.config.Server
	return fmt.Sprintf(`seed %d: %s, socket buffers %d
client: vers=%s inline=%d credits=%d nconnect=%d rsize=%d wsize=%d crc=%t timeo=%v reminv=%t
paths: %d nodes, %d adapters, localports=%v spread_reads=%t spread_writes=%t, stalls up to %v
server: %v, %d credits, inline %d, first verifier %d, intercepted %t, %d slots, lease %v, full grace %t
faults: rate %v, limit %d, %d kinds, lying %t
work: %d workers, %d steps, files of %d bytes, unpinnable buffers %t; %d sharers on %d clients, cache %t
rerun: go test ./integration/campaign -count 200 -failfast -seeds 1 -first %[1]d`,
		s.seed, s.adapter(), s.config.SocketBuffer,
		o.Version, o.Inline, o.Credits, o.Connections, o.ReadSize, o.WriteSize, o.CRC, o.Timeout, o.RemoteInvalidation,
		s.config.Nodes, s.config.Adapters, o.LocalPorts, o.SpreadReads, o.SpreadWrites, s.config.MaxStall,
		srv.Personality, srv.Credits, srv.Inline, srv.Verifier, !s.config.NoIntercept, srv.Slots, srv.Lease, srv.FullGrace,
		s.chaos.Rate, s.chaos.Limit, len(s.chaos.Faults), s.lying, s.workers, s.steps, s.span, s.unpinnable,
		s.sharers, s.clients, o.Cache)
}

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/embedded"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const serveHelp = `Serve an in-memory ` + server.Export + ` over iWARP and TCP, with no authentication.

To test a client, it can imitate other servers, play faults, and trace calls (-o trace=PATH). With a fault, a seed, a
trace or --check it reports the rules of the RFCs that a client breaks. It then exits with 1 if one was broken, or if a
--fault never fired.`

const triggerHelp = `A --fault fires once, at the first call that it can strike other than NULL and MOUNT. These narrow or repeat it:

  ,proc=NAME     a procedure of NFSv3 or an operation of NFSv4, such as WRITE
  ,proc=P.V.N    a procedure of any program by its numbers, such as 100005.3.1 for MNT
  ,path=PATH     the calls that act on one file or directory of the export
  ,skip=N        lets so many chances pass first
  ,times=N       takes so many chances in a row; 'always' takes all`

// defaultDraws are what a healthy network and server do now and then. None makes a client wait for its timeout.
var defaultDraws = []string{"delay-call=5ms", "delay-reply=5ms", "reorder-reply", "cut-before-call", "cut-before-reply", "reboot"}

// flagWords puts the harness's errors in the words of the command line.
var flagWords = strings.NewReplacer("the Trigger.Procedure ", "--fault: proc=")

// serveFlags are the flags of serve that test a client.
type serveFlags struct {
	personality   string
	faults, draws []string
	seed          uint64
	rate          float64
	lease         time.Duration
	check, list   bool
}

func (f *serveFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.personality, "personality", "rfc8166",
		"the `kind` of RDMA server to be: rfc8166, linux, rfc5666, writes-pad or ganesha")
	flags.StringArrayVar(&f.faults, "fault", nil, "play a `fault`, such as drop-reply,proc=WRITE,skip=2; may be repeated")
	flags.BoolVar(&f.list, "list-faults", false, "list the faults and their triggers, and exit")
	flags.Uint64Var(&f.seed, "seed", 0, "draw faults at random, the same for the same `number` and order of calls")
	flags.Float64Var(&f.rate, "rate", 0.02, "with --seed, the `chance` of a fault at each call")
	flags.StringSliceVar(&f.draws, "draw", defaultDraws, "with --seed, the `faults` to draw from")
	flags.DurationVar(&f.lease, "lease", 90*time.Second, "the `time` of NFSv4's lease, and of the longest grace period after a reboot")
	flags.BoolVar(&f.check, "check", false, "report a client's breaches of the RFCs, even with no fault or trace")
}

func (a *app) listFaults() {
	const row = "%-27s %-6s %s"
	a.printLine(row, "FAULT", "CALLS", "THE SERVER WILL")
	for _, f := range embedded.Faults {
		a.printLine(row, f.Usage(), f.Scope, f.Effect)
	}
	for line := range strings.SplitSeq("\n"+triggerHelp, "\n") {
		a.printLine("%s", line)
	}
}

// applyServeFlags gives config its personality and lease, and its script if the flags ask for one.
func (a *app) applyServeFlags(config *embedded.Config, f *serveFlags, flags *pflag.FlagSet) (err error) {
	if config.Personality, err = embedded.ParsePersonality(f.personality); err != nil {
		return fmt.Errorf("--personality: %w", err)
	}
	if config.Lease = f.lease; f.lease < time.Second || f.lease > time.Hour || f.lease%time.Second != 0 {
		return fmt.Errorf("--lease %v is not whole seconds from 1s to 1h", f.lease)
	}
	script := &embedded.Script{Harness: harness.StandaloneConfig{
		Server: server.Config{Logger: a.logger()},
		Fired: func(e harness.Event) {
			a.say("fault at %v: %s, at %s", e.At.Round(time.Millisecond), e.Fault, e.Target)
		},
		Breach: func(breach string) { a.report(errors.New("breach: " + breach)) },
		Trace:  a.options.Trace,
	}}
	for _, text := range f.faults {
		rule, err := embedded.ParseRule(text)
		if err != nil {
			return fmt.Errorf("--fault %s: %w", text, err)
		}
		script.Rules = append(script.Rules, rule)
	}
	if flags.Changed("seed") {
		if script.Chaos, err = f.chaos(); err != nil {
			return err
		}
	} else if flags.Changed("rate") || flags.Changed("draw") {
		return errors.New("--rate and --draw need --seed")
	}
	if f.check || len(f.faults) > 0 || flags.Changed("seed") || a.options.Trace != nil || a.options.TraceFile != "" {
		config.Script = script
	}
	return nil
}

func (f *serveFlags) chaos() (harness.Chaos, error) {
	chaos := harness.Chaos{Seed: f.seed, Rate: f.rate}
	switch {
	case !(f.rate > 0 && f.rate <= 1):
		return chaos, fmt.Errorf("--rate %v is not above 0 and at most 1", f.rate)
	case len(f.draws) == 0:
		return chaos, errors.New("--draw names no fault")
	}
	for _, text := range f.draws {
		fault, _, err := embedded.ParseFault(text)
		if err != nil {
			return chaos, fmt.Errorf("--draw %s: %w", text, err)
		}
		chaos.Faults = append(chaos.Faults, fault)
	}
	return chaos, nil
}

// rdmaOnlyNotes names what the flags ask for and a client over TCP will not meet.
func (f *serveFlags) rdmaOnlyNotes(personality server.Personality) (notes []string) {
	switch personality {
	case server.RFC8166:
	case server.Ganesha:
		notes = append(notes, "over TCP, the personality ganesha only withholds delegations and knows a resent call by its port")
	default:
		notes = append(notes, "the personality "+f.personality+" applies only over RDMA")
	}
	for _, text := range slices.Concat(f.faults, f.draws) {
		if rule, _ := embedded.ParseRule(text); rule.Scope == embedded.OnlyRDMA { // Each has been parsed once.
			notes = append(notes, "the fault "+text+" applies only over RDMA")
		}
	}
	return notes
}

package harness_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// fatal returns what misuse ends its test with.
func fatal(config harness.Config, misuse func(*harness.Harness)) (message string) {
	judged := new(recorder)
	defer judged.end()
	defer func() { message = fmt.Sprint(recover()) }()
	misuse(harness.New(judged, config))
	return ""
}

func TestMeaninglessRulesAreRefused(t *testing.T) {
	for words, c := range map[string]struct {
		fault   harness.Fault
		trigger harness.Trigger
	}{
		"zero Fault":                  {},
		"needs a name":                {fault: harness.AtServer("", (*harness.Exchange).Serve)},
		"nil function":                {fault: harness.AtServer("mine", nil)},
		`"lie" has a nil function`:    {fault: harness.Rewrite("lie", nil)},
		"nil error":                   {fault: harness.FailDial(nil)},
		`"write" is none of NULL, GE`: {harness.DropCall(), harness.Trigger{Procedure: "write"}},
		"takes no Trigger.Procedure":  {harness.CutLink(), harness.Trigger{Procedure: "WRITE"}},
		"takes no Trigger.Path":       {harness.CutLink(), harness.Trigger{Path: "file"}},
		"not both":                    {harness.DropCall(), harness.Trigger{Procedure: "READ", RPC: rpc.Procedure{Program: 7}}},
		"names no program":            {harness.DropCall(), harness.Trigger{RPC: rpc.Procedure{Number: 7}}},
		"program 7 is not NFS":        {harness.FailWith("IO"), harness.Trigger{RPC: rpc.Procedure{Program: 7}}},
		"the status is none of":       {fault: harness.FailWith("EWHAT")},
		"other than DENIED":           {fault: harness.FailWith("NFS4ERR_DENIED")},
		"takes no Trigger.Op":         {harness.DropCall(), harness.Trigger{Op: verbs.OpSend}},
		"never goes on a send queue":  {harness.CutLink(), harness.Trigger{Op: verbs.OpReceive}},
		"takes no Trigger.Node":       {harness.CutLink(), harness.Trigger{Node: new(harness.Node)}},
		"not one of this harness":     {harness.Reboot(), harness.Trigger{Node: new(harness.Node)}},
		"Adapters must be at least 2": {fault: harness.MoveRoute()},
		"must not be negative":        {harness.CutLink(), harness.Trigger{Times: -2}},
	} {
		assert.Contains(t, fatal(harness.Config{}, func(h *harness.Harness) { h.Inject(c.fault, c.trigger) }), words)
	}
}

func TestMeaninglessChaosIsRefused(t *testing.T) {
	for words, chaos := range map[string]harness.Chaos{
		"without a Rate":       {Seed: 1},
		"not from 0 to 1":      {Rate: 5},
		"must not be negative": {Rate: 1, Limit: -1},
		"are empty":            {Rate: 1, Faults: []harness.Fault{}},
		"zero Fault":           {Rate: 1, Faults: make([]harness.Fault, 1)},
	} {
		assert.Contains(t, fatal(harness.Config{}, func(h *harness.Harness) { h.Chaos(chaos) }), words)
	}
}

func TestConfigThatWouldBypassTheHarnessIsRefused(t *testing.T) {
	for words, config := range map[string]harness.Config{
		"neither InProcess nor IWARP": {Link: 2},
		"only over RDMA":              {Options: nfsrdma.Options{Proto: nfsrdma.TCP}},
		"Options.Host":                {Options: nfsrdma.Options{Host: "127.0.0.1"}},
		"Options.IPv6":                {Options: nfsrdma.Options{IPv6: true}},
		"set Config.Nodes":            {Options: nfsrdma.Options{RemotePortsDNS: true}},
		"not from 0 to 64":            {Nodes: 65},
		"must not be negative":        {Adapters: -1},
		"inject AtServer":             {Server: server.Config{Intercept: func(*server.Exchange) {}}},
	} {
		assert.Contains(t, fatal(config, func(*harness.Harness) {}), words)
	}
}

func TestSilenceIsRefusedOnIWARP(t *testing.T) {
	config := harness.Config{Link: harness.IWARP}
	assert.Contains(t, fatal(config, func(h *harness.Harness) { h.Nodes[0].Silence() }), "only the in-process link")
	assert.Contains(t, fatal(config, func(h *harness.Harness) {
		h.Inject(harness.SilenceNode(time.Second), harness.Trigger{})
	}), "only the in-process link")
}

func TestWorkLeftAtTheEndFailsAtOnce(t *testing.T) {
	stuckSync := func(fault harness.Fault) func(*harness.Harness, *nfs.File) {
		return func(h *harness.Harness, file *nfs.File) {
			h.Inject(fault, harness.Trigger{})
			go file.Sync() //nolint:errcheck // It is abandoned.
		}
	}
	for words, leave := range map[string]func(*harness.Harness, *nfs.File){
		"left unflushed":  func(*harness.Harness, *nfs.File) {},
		"never released":  stuckSync(harness.HoldReply(nil)),
		"still in flight": stuckSync(harness.DropCall()),
	} {
		synctest.Test(t, func(t *testing.T) {
			judged := new(recorder)
			h := harness.New(judged, harness.Config{})
			file, err := h.Client().Create(t.Context(), "file")
			require.NoError(t, err)
			_, err = file.Write([]byte("data"))
			require.NoError(t, err)
			leave(h, file)
			synctest.Wait()
			began := time.Now()
			judged.end()
			assert.Less(t, time.Since(began), time.Second, words)
			assert.Contains(t, fmt.Sprint(judged.errors), words)
		})
	}
}

func TestHoldThatIsReleasedJustBeforeTheEndIsNotReported(t *testing.T) {
	// The end has to overtake the goroutine of the hold, which is likely but not certain in one round.
	for range 20 {
		synctest.Test(t, func(t *testing.T) {
			judged, release := new(recorder), make(chan struct{})
			h := harness.New(judged, harness.Config{Parallel: true})
			client := h.Client()
			rule := h.Inject(harness.HoldCall(release), harness.Trigger{})
			go client.Stat(t.Context(), "file") //nolint:errcheck // It is abandoned.
			require.True(t, rule.Await(1))
			synctest.Wait()
			close(release)
			judged.end()
			assert.Empty(t, judged.errors)
		})
	}
}

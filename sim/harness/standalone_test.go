package harness_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

func TestStandaloneReportsBreachesOverRDMA(t *testing.T) {
	send := func(r rogue, message []byte) {
		r.Receive(0, 4096)
		r.Post(verbs.SendRequest{Op: verbs.OpSend, Local: r.Register(message, 0).Local()})
		synctest.Wait()
	}
	compound := rpc.Procedure{Program: 100003, Version: 4, Number: 1}
	for words, misbehave := range map[string]func(rogue, *harness.Standalone){
		"1 calls unanswered and 1 credits": func(r rogue, s *harness.Standalone) {
			require.NoError(t, s.Inject(harness.DropCall(), harness.Trigger{Times: 2}))
			r.call(1, rpcrdma.Header{XID: 1})
			r.call(1, rpcrdma.Header{XID: 2})
		},
		"sent twice on one connection": func(r rogue, s *harness.Standalone) {
			require.NoError(t, s.Inject(harness.DropCall(), harness.Trigger{Times: 2}))
			for range 2 {
				send(r, rpc.AppendCall(xdr.AppendWords(nil, 0, 1, 1, 0, 0, 0, 0), compound, rpc.Credential{}))
			}
		},
		"another XID in its RPC message": func(r rogue, _ *harness.Standalone) {
			send(r, rpc.AppendCall(xdr.AppendWords(nil, 7, 1, 1, 0, 0, 0, 0), rpc.Procedure{Program: 100003, Version: 3}, rpc.Credential{}))
		},
		"header is truncated": func(r rogue, _ *harness.Standalone) { send(r, xdr.AppendWords(nil, 7, 1, 1, 0, 1)) },
		"did no longer, expose": func(r rogue, s *harness.Standalone) {
			require.NoError(t, s.Inject(harness.OutOfRangeRDMA(), harness.Trigger{}))
			r.call(1, rpcrdma.Header{XID: 1, Reads: []rpcrdma.ReadSegment{{Position: 40, Segment: r.expose(200, verbs.RemoteRead)[0]}}})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			logger := slog.New(slog.NewTextHandler(&log, nil))
			s, err := harness.NewStandalone(harness.StandaloneConfig{
				Server: server.Config{Logger: logger}, Breach: func(breach string) { logger.Info(breach) },
			})
			require.NoError(t, err)
			device := hca.New(hca.Config{Fabric: hca.NewFabric()})
			t.Cleanup(func() { assert.NoError(t, device.Close()) })
			address, err := s.Server.ListenRDMA(device, "")
			require.NoError(t, err)
			misbehave(rogue{End: verbstest.NewEnd(t, device), t: t, h: &harness.Harness{Address: address}}.dial(), s)
			require.NoError(t, s.Close())
			assert.Contains(t, log.String(), words)
		})
	}
}

func TestStandaloneRefusesWhatNeedsTheClientsAdapter(t *testing.T) {
	s, err := harness.NewStandalone(harness.StandaloneConfig{})
	require.NoError(t, err)
	assert.Contains(t, fmt.Sprint(s.Inject(harness.CutLink(), harness.Trigger{})), "another process")
	assert.Contains(t, fmt.Sprint(s.Inject(harness.MoveRoute(), harness.Trigger{})), "cannot happen")
	assert.NoError(t, s.Close())
}

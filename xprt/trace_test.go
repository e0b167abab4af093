package xprt_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

type spanKey struct{}

// A recorder keeps each trace, without its messages, and the span in its context.
type recorder struct {
	mu     sync.Mutex
	traces []rpc.Trace
	spans  []string
}

func record(config *harness.Config) *recorder {
	r := new(recorder)
	config.Options.Trace = func(ctx context.Context, trace *rpc.Trace) {
		kept := *trace
		kept.Args, kept.Reply, kept.Segments = nil, nil, slices.Clone(trace.Segments)
		span, _ := ctx.Value(spanKey{}).(string)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.traces, r.spans = append(r.traces, kept), append(r.spans, span)
	}
	return r
}

func (r *recorder) last() rpc.Trace {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.traces[len(r.traces)-1]
}

func invalidations(trace rpc.Trace, send int) (all []rpc.Invalidation) {
	for _, s := range trace.Segments {
		if s.Send == send {
			all = append(all, s.Invalidation)
		}
	}
	return all
}

func ownInvalidation(config harness.Config) rpc.Invalidation {
	if config.Options.MemReg == reg.FRMR {
		return rpc.InvalidatedLocally
	}
	return rpc.InvalidatedByDeregistration
}

func TestTraceAgreesWithTheCountersOnEveryShape(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		r := record(&config)
		h, transport := start(t, config)
		ctx := context.WithValue(t.Context(), spanKey{}, "span")
		for _, call := range []*echo{newEcho(0, 10, 0), chunked(), newEcho(0, 8193, 0), newEcho(8192, 0, 0), newEcho(8192, 9, 0)} {
			require.NoError(t, call.do(ctx, transport))
			assert.Equal(t, "span", r.spans[len(r.spans)-1])
			assert.Equal(t, echoProcedure, r.last().Procedure)
			assert.Equal(t, len(call.Sink), r.last().SinkLen)
		}
		put(t, h.Client(), random(8192))

		ends, stats := map[rpc.Invalidation]uint64{}, h.Stats()
		calls := slices.DeleteFunc(r.traces, func(trace rpc.Trace) bool { return trace.Device == "" })
		for _, trace := range calls {
			for _, how := range invalidations(trace, 1) {
				ends[how]++
			}
		}
		assert.Len(t, calls, int(stats.Calls), "the NULL that opens the connection is traced too")
		assert.Equal(t, stats.RemoteInvalidations, ends[rpc.InvalidatedRemotely])
		assert.Equal(t, stats.LocalInvalidations, ends[ownInvalidation(config)])
		assert.Equal(t, config.Options.MemReg == reg.FRMR, stats.RemoteInvalidations > 0)
	})
}

func TestTraceKeepsTheKeysOfTheLastSends(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		r := record(&config)
		h, transport := start(t, config)
		h.Inject(harness.CutBeforeReply(), harness.Trigger{Times: 10})
		require.NoError(t, chunked().do(t.Context(), transport))
		trace := r.last()
		assert.Equal(t, 11, trace.Sends)
		assert.Error(t, trace.Lost)
		assert.Empty(t, invalidations(trace, 3))
		assert.Equal(t, []rpc.Invalidation{rpc.InvalidatedByDisconnect, rpc.InvalidatedByDisconnect}, invalidations(trace, 4))
		assert.Contains(t, invalidations(trace, 11), ownInvalidation(config))
		assert.Greater(t, trace.Total, trace.OnWire, "backing off is not time on the wire")
	})
}

func TestTraceOfACancelledCall(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		r := record(&config)
		h, transport := start(t, config)
		h.Inject(harness.DelayReply(time.Second), harness.Trigger{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.Error(t, newEcho(0, 8192, 0).do(ctx, transport))
		trace := r.last()
		assert.ErrorIs(t, trace.Err, rpc.ErrMayHaveRun)
		assert.Zero(t, trace.CreditsGranted)
		assert.Equal(t, []rpc.Invalidation{ownInvalidation(config), ownInvalidation(config)}, invalidations(trace, 1))
	})
}

func TestCallbacksAreTraced(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		r := record(&config)
		config.Options.Backchannel.Handler = echoBack
		h, transport := start(t, config)
		h.Server.Handle(hello.Program, hello.Version, func(ctx context.Context, _ server.Request) (server.Response, error) {
			conn, _ := server.ConnOf(ctx)
			return server.Response{}, callBack(ctx, conn, 8)
		})
		_, err := transport.RoundTrip(t.Context(), &rpc.Call{Head: rpc.AppendCall(nil, hello, rpc.Credential{}), Reply: make([]byte, 64)})
		require.NoError(t, err)
		synctest.Wait()
		callbacks := slices.DeleteFunc(r.traces, func(trace rpc.Trace) bool { return !trace.Callback })
		require.Len(t, callbacks, 1)
		assert.Equal(t, echoProcedure, callbacks[0].Procedure)
		assert.EqualValues(t, 2, callbacks[0].CreditsGranted)
	})
}

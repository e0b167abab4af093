package hca_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

func TestRequestHookFailsTheChosenRequest(t *testing.T) {
	for name, c := range map[string]struct {
		fault               hca.Fault
		request, connection error
	}{
		"cut":      {hca.CutLink, verbs.ErrFlushed, verbs.ErrLink},
		"stall":    {hca.Stall, verbs.ErrFlushed, verbs.ErrLink},
		"fail":     {hca.FailRequest, verbs.ErrLocalProtection, verbs.ErrLocalProtection},
		"overflow": {hca.OverflowCQ, verbs.ErrFlushed, verbs.ErrCQOverflow},
	} {
		t.Run(name, func(t *testing.T) {
			eachLink(t, func(t *testing.T, config hca.Config) {
				var asked atomic.Int32
				config.Hooks.Request = func(r verbs.SendRequest) hca.Fault {
					if asked.Add(1); r.ID == 1 {
						return c.fault
					}
					return hca.NoFault
				}
				device, a, b := pair(t, config)
				a.Do(emptyWrite(0))
				memory := aligned(8)
				doomed := rdma(a, verbs.OpWrite, noise(8), b.Register(memory, remote).Remote())
				doomed.ID = 1
				a.Post(doomed)
				a.Post(emptyWrite(2))
				assert.Equal(t, c.fault == hca.Stall, device.CutLinks() == 1, "only a stall leaves the connection live")

				assert.Equal(t, verbs.Completion{ID: 1, Op: verbs.OpWrite, Err: c.request}, a.Next())
				assert.Equal(t, verbs.Completion{ID: 2, Op: verbs.OpWrite, Err: verbs.ErrFlushed}, a.Next())
				require.ErrorIs(t, a.Failure(), c.connection)
				require.ErrorIs(t, b.Failure(), verbs.ErrDisconnected)
				assert.True(t, zero(memory), "the request ran")
				assert.EqualValues(t, 2, asked.Load())
				assert.Equal(t, c.fault == hca.OverflowCQ, device.Stats().Overflows == 1)
			})
		})
	}
}

func TestRegisterAndDialHooksFailTheirVerbs(t *testing.T) {
	scripted := errors.New("scripted")
	e := verbstest.NewEnd(t, open(t, hca.Config{Fabric: hca.NewFabric(), Hooks: hca.Hooks{
		Register: func() error { return scripted },
		Dial:     func(verbs.QPConfig) error { return scripted },
	}}))
	_, err := e.PD.Register(aligned(1), 0)
	require.ErrorIs(t, err, scripted)
	_, err = e.PD.AllocFastRegion()
	require.ErrorIs(t, err, scripted)
	_, err = e.PD.Dial(t.Context(), loopback, e.Config)
	require.ErrorIs(t, err, scripted)
}

func TestHandshakeHookDelaysAndRejects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const address, delay = "server:20049", 5 * time.Second
		answer := verbs.ErrStaleConnection
		config := hca.Config{Fabric: hca.NewFabric(), Hooks: hca.Hooks{Handshake: func(to string) (time.Duration, error) {
			assert.Equal(t, address, to)
			return delay, answer
		}}}
		a, b := verbstest.NewEnd(t, open(t, config)), verbstest.NewEnd(t, open(t, config))
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, errorOf(a.PD.Dial(ctx, address, a.Config)), context.DeadlineExceeded)
		require.ErrorIs(t, errorOf(a.PD.Dial(t.Context(), address, a.Config)), verbs.ErrStaleConnection)
		answer = nil
		verbstest.Connect(a, b, address)
		assert.Equal(t, time.Second+2*delay, time.Since(start))
	})
}

package xprt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	defaultCredits    = 128
	defaultInline     = 4096
	defaultMaxPayload = 1 << 20

	maxCredits     = 16384
	maxConnections = 16
	maxPayload     = 1 << 28
)

// Config describes a Transport. Device, Registration, Program and Version are required. The sizes are upper bounds:
// they shrink to what the device allows, and [Transport.Stats] and [Transport.MaxPayload] report the result.
type Config struct {
	// Device stays the caller's to close, after the Transport.
	Device verbs.Device
	// Registration is frmr.Open or register.Open.
	Registration reg.OpenFunc
	// RemoteInvalidation invites the server's Send With Invalidate on a device with memory windows, although the device
	// does not vouch for it. Other devices decide for themselves.
	RemoteInvalidation bool
	// Program and Version name the NULL procedure that opens each connection.
	Program, Version uint32

	// Credits is the number of calls to have in flight on each connection, if the server grants it. The default is 128.
	Credits int
	// Inline is the largest Send to offer in each direction: a multiple of 1024 up to 256 KiB. The default is 4096.
	Inline int
	// MaxPayload is the largest Payload or Sink. The default is 1 MiB.
	MaxPayload int
	// Connections is nconnect, up to 16. The default is 1.
	Connections int

	// Timeout is timeo: a call unanswered for so long ends its connection and is sent again. Each time its timeout
	// grows by as much, up to ten minutes. The default is 60 s.
	Timeout time.Duration
	// Soft makes a call fail, with an error that matches [syscall.EIO], once it has taken the time of its first try
	// and of Retransmits more. Otherwise it is tried until its context ends.
	Soft        bool
	Retransmits int

	// Logger is told, at most once a minute, that the server does not answer, and then that it is back.
	Logger *slog.Logger
}

func (c Config) withDefaults() (Config, error) {
	c.Credits = cmp.Or(c.Credits, defaultCredits)
	c.Inline = cmp.Or(c.Inline, defaultInline)
	c.MaxPayload = cmp.Or(c.MaxPayload, defaultMaxPayload)
	c.Connections = cmp.Or(c.Connections, 1)
	c.Timeout = cmp.Or(c.Timeout, redial.DefaultTimeout)
	switch {
	case c.Device == nil || c.Registration == nil:
		return c, errors.New("xprt: Config needs a Device and a Registration")
	case c.Credits < 1 || c.Credits > maxCredits:
		return c, fmt.Errorf("xprt: %d credits is not from 1 to %d", c.Credits, maxCredits)
	case c.Inline < rpcrdma.MinInline || c.Inline > rpcrdma.MaxInline || c.Inline%rpcrdma.MinInline != 0:
		return c, fmt.Errorf("xprt: inline threshold %d is not a multiple of 1024 up to %d", c.Inline, rpcrdma.MaxInline)
	case c.MaxPayload < 1 || c.MaxPayload > maxPayload:
		return c, fmt.Errorf("xprt: largest payload %d is not from 1 to %d", c.MaxPayload, maxPayload)
	case c.Connections < 1 || c.Connections > maxConnections:
		return c, fmt.Errorf("xprt: %d connections is not from 1 to %d", c.Connections, maxConnections)
	case c.Timeout < 0 || c.Retransmits < 0:
		return c, errors.New("xprt: Timeout and Retransmits must not be negative")
	}
	return c, nil
}

// nextVector spreads the connections of all transports over their devices' completion vectors.
var nextVector atomic.Uint32

// A Transport is an [rpc.Transport] over RDMA.
type Transport struct {
	config      Config
	address     string
	device      verbs.Attributes
	pd          verbs.ProtectionDomain
	memory      verbs.MemoryRegion
	buffers     []buffer
	factory     reg.Factory
	sizes       sizes
	firstVector int

	calls      *redial.Transport
	memoryWait memoryWait
	counters   counters
	latest     atomic.Pointer[conn]

	closing  sync.Once
	closeErr error
}

var (
	_ rpc.Transport = (*Transport)(nil)
	_ rpc.Lender    = (*Transport)(nil)
)

// Dial connects to the server at a host:port address, and checks that it answers NULL. It tries once.
func Dial(ctx context.Context, address string, config Config) (*Transport, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	t := &Transport{config: config, address: address, device: config.Device.Attributes(), memoryWait: newMemoryWait()}
	if config.RemoteInvalidation && t.device.FastRegistration == verbs.MemoryWindows {
		t.device.RemoteInvalidation = true
	}
	t.firstVector = int(nextVector.Add(uint32(config.Connections)) % uint32(t.device.Vectors))
	if err := t.open(ctx); err != nil {
		_ = t.Close() // The first error is the one to report.
		return nil, err
	}
	return t, nil
}

func (t *Transport) open(ctx context.Context) (err error) {
	budget, err := chunkBudget(&t.config, &t.device)
	if err != nil {
		return err
	}
	if t.pd, err = t.config.Device.AllocPD(); err != nil {
		return err
	}
	if err = t.registerBuffers(); err != nil {
		return err
	}
	if t.factory, err = t.config.Registration(t.pd, t.device, budget); err != nil {
		return err
	}
	if t.sizes, err = newSizes(&t.config, &t.device, t.factory.Limits()); err != nil {
		return err
	}
	t.calls, err = redial.Dial(ctx, redial.Config{
		Dial: t.connect, Lanes: t.config.Connections, Logger: t.config.Logger,
		Timeout: t.config.Timeout, Soft: t.config.Soft, Retransmits: t.config.Retransmits,
	})
	return err
}

// RoundTrip implements [rpc.Transport]. Besides a context's error, the cause may be an [*rpcrdma.Error],
// [rpcrdma.ErrReadRead], [rpc.ErrProtocol], [ErrTooLarge], or the device's refusal to register memory.
func (t *Transport) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	return t.calls.RoundTrip(ctx, call)
}

// MaxPayload implements [rpc.Transport].
func (t *Transport) MaxPayload() int { return t.sizes.maxPayload }

// Lend implements [rpc.Lender]. It has buffers only in FRMR mode on a device with memory windows.
func (t *Transport) Lend(size int) []byte { return t.factory.Lend(size) }

// Reclaim implements [rpc.Lender].
func (t *Transport) Reclaim(b []byte) bool { return t.factory.Reclaim(b) }

// Close implements [rpc.Transport].
func (t *Transport) Close() error {
	t.closing.Do(func() {
		if t.calls != nil {
			t.closeErr = t.calls.Close()
		}
		t.closeErr = errors.Join(t.closeErr, closeAll(t.factory, t.memory, t.pd))
	})
	return t.closeErr
}

// closeAll closes, in order, those of closers that are not nil.
func closeAll(closers ...interface{ Close() error }) (err error) {
	for _, c := range closers {
		if c != nil {
			err = errors.Join(err, c.Close())
		}
	}
	return err
}

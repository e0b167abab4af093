package xprt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/callback"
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
	maxConnections = 64
	maxPaths       = 1 << 12
	maxPayload     = 1 << 28
)

// Config describes a Transport. Device or Router, Registration, Program and Version are required. The sizes are upper
// bounds: they shrink to what the device allows, and [Transport.Stats] and [Transport.MaxPayload] report the result.
type Config struct {
	// Device stays the caller's to close, after the Transport.
	Device verbs.Device
	// Router is asked for the device of each new connection, unless Device is set. The Transport can then use several
	// devices at once, and follows a route that moves. It closes the devices that it opens.
	Router verbs.Router
	// Registration is frmr.Open or register.Open.
	Registration reg.OpenFunc
	// RemoteInvalidation invites the server's Send With Invalidate on a device with memory windows, although the device
	// does not vouch for it. Other devices decide for themselves.
	RemoteInvalidation bool
	// Program and Version name the NULL procedure that opens each connection.
	Program, Version uint32

	// Admit, if set, makes calls on each new connection before other calls use it. If it fails, the connection is closed
	// and tried again later. But if it refuses all the paths that it has passed before, those are used all the same.
	Admit func(ctx context.Context, roundTrip func(context.Context, *rpc.Call) (rpc.Result, error)) error
	// Backchannel answers calls from the server. Its credits are beside those below, and do not shrink.
	Backchannel rpc.Backchannel

	// Credits is the number of calls to have in flight on each connection, if the server grants it. The default is 128.
	// With several paths there are at least two, and one is kept for probing the connection.
	Credits int
	// Inline is the largest Send to offer in each direction: a multiple of 1024 up to 256 KiB. The default is 4096.
	Inline int
	// MaxPayload is the largest Payload or Sink. The default is 1 MiB.
	MaxPayload int
	// Connections is nconnect, up to 64. The default is one for each path, within that limit.
	Connections int

	// Timeout is timeo: a call unanswered for so long ends its connection and is sent again. Each time its timeout
	// grows by as much, up to ten minutes. The default is 60 s.
	Timeout time.Duration
	// Soft makes a call fail, with an error that matches [syscall.EIO], once it has taken the time of its first try
	// and of Retransmits more. Otherwise it is tried until its context ends.
	Soft        bool
	Retransmits int

	// Logger is told, at most once a minute, that the server or a path does not answer, and then that it is back.
	Logger *slog.Logger
	// Trace, if set, is told of each call.
	Trace rpc.TraceFunc
}

func (c Config) withDefaults(paths int) (Config, error) {
	c.Credits = cmp.Or(c.Credits, defaultCredits)
	c.Inline = cmp.Or(c.Inline, defaultInline)
	c.MaxPayload = cmp.Or(c.MaxPayload, defaultMaxPayload)
	c.Connections = cmp.Or(c.Connections, min(paths, maxConnections))
	c.Timeout = cmp.Or(c.Timeout, redial.DefaultTimeout)
	switch {
	case c.Device == nil && c.Router == nil || c.Registration == nil:
		return c, errors.New("xprt: Config needs a Device and a Registration")
	case paths < 1 || paths > maxPaths:
		return c, fmt.Errorf("xprt: %d paths is not from 1 to %d", paths, maxPaths)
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
	multipath   bool
	firstVector int
	lanes       []lane
	endpoints   endpoints

	calls      *redial.Transport
	callbacks  *callback.Service
	memoryWait memoryWait
	counters   counters
	latest     atomic.Pointer[conn]

	closing  sync.Once
	closeErr error
}

var (
	_ rpc.Transport        = (*Transport)(nil)
	_ rpc.Lender           = (*Transport)(nil)
	_ rpc.PathReporter     = (*Transport)(nil)
	_ rpc.ActivityReporter = (*Transport)(nil)
)

// Dial connects to the server at a host:port address, and checks that it answers NULL. It tries once.
func Dial(ctx context.Context, address string, config Config) (*Transport, error) {
	return DialPaths(ctx, []rpc.Path{{Server: address}}, config)
}

// DialPaths is like [Dial], but shares the connections out over paths in turn. It succeeds if any connection is made,
// and goes on dialling the others. Paths that are left over take the place of those that fail.
// With [Config.Router], each server's address must be an IP address and a port.
func DialPaths(ctx context.Context, paths []rpc.Path, config Config) (*Transport, error) {
	config, err := config.withDefaults(len(paths))
	if err != nil {
		return nil, err
	}
	t := &Transport{
		config: config, multipath: len(paths) > 1, lanes: make([]lane, config.Connections), memoryWait: newMemoryWait(),
		firstVector: int(nextVector.Add(uint32(config.Connections)) % math.MaxInt16),
	}
	if t.callbacks, err = callback.NewService(config.Backchannel); err != nil {
		return nil, fmt.Errorf("xprt: %w", err)
	}
	t.endpoints.init(t, paths)
	t.calls, err = redial.Dial(ctx, redial.Config{
		Dial: t.connect, Paths: paths, Lanes: config.Connections, Null: t.null(), Admit: config.Admit, Backchannel: config.Backchannel,
		Timeout: config.Timeout, Soft: config.Soft, Retransmits: config.Retransmits, Logger: config.Logger, Trace: config.Trace,
	})
	if err != nil {
		_ = t.Close() // The first error is the one to report.
		return nil, err
	}
	t.endpoints.fixMaxPayload()
	return t, nil
}

func (t *Transport) null() rpc.Procedure {
	return rpc.Procedure{Program: t.config.Program, Version: t.config.Version}
}

// RoundTrip implements [rpc.Transport]. Besides a context's error, the cause may be an [*rpcrdma.Error],
// [rpcrdma.ErrReadRead], [rpc.ErrProtocol], [ErrTooLarge], or the device's refusal to register memory.
func (t *Transport) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	return t.calls.RoundTrip(ctx, call)
}

// MaxPayload implements [rpc.Transport].
func (t *Transport) MaxPayload() int { return int(t.endpoints.maxPayload.Load()) }

// Paths implements [rpc.PathReporter].
func (t *Transport) Paths() []rpc.PathStats { return t.calls.Paths() }

// Activity implements [rpc.ActivityReporter].
func (t *Transport) Activity() rpc.Activity { return t.calls.Activity() }

// Lend implements [rpc.Lender]. It has buffers only in FRMR mode on a device with memory windows.
func (t *Transport) Lend(size int) []byte { return t.endpoints.lend(size) }

// Reclaim implements [rpc.Lender].
func (t *Transport) Reclaim(b []byte) bool { return t.endpoints.reclaim(b) }

// Close implements [rpc.Transport].
func (t *Transport) Close() error {
	t.closing.Do(func() {
		if t.calls != nil {
			t.closeErr = t.calls.Close()
		}
		t.callbacks.Close()
		for i := range t.lanes {
			t.endpoints.detach(&t.lanes[i])
		}
		t.closeErr = errors.Join(t.closeErr, t.endpoints.close())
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

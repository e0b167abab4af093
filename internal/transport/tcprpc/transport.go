// Package tcprpc carries ONC RPC over TCP with record marking (RFC 5531 §11).
// It serves portmap, MOUNT and proto=tcp.
//
// Calls that are ready together leave in one vectored write, straight from their callers' buffers. A bulk result is
// read from the socket into its Sink, except for the ends that share a read with the bytes around them.
package tcprpc

import (
	"context"
	"log/slog"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/callback"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// maxPayload is the largest transfer that Linux servers offer by default.
	maxPayload = 1 << 20
	// maxRecord bounds a record, with its marks. A reply that is too large for its call fails only that call;
	// one over this bound ends the connection, because skipping it could take for ever.
	maxRecord = 16 << 20
)

// Config describes a Transport. The zero value is usable.
type Config struct {
	// SourcePort says which local ports the connections may come from.
	SourcePort SourcePort
	// Null is the program's NULL procedure. If it is set, a connection is used only once it has answered that.
	Null rpc.Procedure
	// Connections is nconnect. It and the fields below have the meanings and defaults of [redial.Config].
	Connections int
	Admit       redial.AdmitFunc
	Backchannel rpc.Backchannel
	Timeout     time.Duration
	Soft        bool
	Retransmits int
	Logger      *slog.Logger
	Trace       rpc.TraceFunc
}

// A Transport is an rpc.Transport over TCP connections, which it replaces when they fail.
type Transport struct {
	*redial.Transport
	callbacks *callback.Service
}

// Dial connects to a host:port address. It tries once, and the context bounds only the connecting.
func Dial(ctx context.Context, address string, config Config) (*Transport, error) {
	return DialPaths(ctx, []rpc.Path{{Server: address}}, config)
}

// DialPaths is like [Dial], but shares the connections out over paths. It succeeds if any of them is made.
func DialPaths(ctx context.Context, paths []rpc.Path, config Config) (*Transport, error) {
	callbacks, err := callback.NewService(config.Backchannel)
	if err != nil {
		return nil, err
	}
	lanes := make([]dialer, max(config.Connections, 1))
	t, err := redial.Dial(ctx, redial.Config{
		Dial: func(ctx context.Context, a redial.Attempt) (redial.Conn, error) {
			socket, err := lanes[a.Lane].dial(ctx, a.Path, config.SourcePort)
			if err != nil {
				return nil, err
			}
			c := newConn(socket, callbacks.NewResponder())
			c.attempt = a
			if config.Null.Program != 0 {
				if err := a.CallNull(ctx, c, config.Null, max(config.Timeout, redial.DefaultTimeout)); err != nil {
					_ = c.Close()
					return nil, err
				}
			}
			if c.responder != nil {
				c.reading.Do(c.startReading)
			}
			return c, nil
		},
		Paths:       paths,
		Null:        config.Null,
		Admit:       config.Admit,
		Backchannel: config.Backchannel,
		Lanes:       len(lanes),
		Timeout:     config.Timeout,
		Soft:        config.Soft,
		Retransmits: config.Retransmits,
		Logger:      config.Logger,
		Trace:       config.Trace,
	})
	if err != nil {
		callbacks.Close()
		return nil, err
	}
	return &Transport{t, callbacks}, nil
}

// Close implements [rpc.Transport].
func (t *Transport) Close() error {
	defer t.callbacks.Close()
	return t.Transport.Close()
}

// MaxPayload returns the largest Payload or Sink that a call may have.
func (*Transport) MaxPayload() int { return maxPayload }

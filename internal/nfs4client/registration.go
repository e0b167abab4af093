package nfs4client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// wantedSize is room for 1 MiB of data and the rest of its call. A session of exactly 1 MiB would shorten READs.
	wantedSize = 1<<20 + 4096
	// payloadOverhead is more than a READ or a WRITE needs beside its data.
	payloadOverhead = 1024
	// cachedResponse holds the reply to any change. Linux grants fewer slots for a larger one.
	cachedResponse = 1024
	wantedOps      = 64
	// sessionResult is room for the result of CREATE_SESSION.
	sessionResult = 96

	// A session must allow the longest COMPOUND that has a fixed length, and a page of data.
	minOps, minSize = 9, 4096 + payloadOverhead
)

// A registration is how the server knows this client.
type registration struct {
	// name is unique to the Client, since two with one name destroy each other's state.
	name nfs4.ExchangeIDArgs
	id   nfs4.ClientID
	// sequence is the number of the next CREATE_SESSION, and distrusted is whether the server has refused it.
	sequence   uint32
	distrusted bool
	// epoch counts the client IDs, and reclaimed is whether RECLAIM_COMPLETE has been answered for the latest.
	epoch     uint64
	reclaimed bool
	// latest is the newest session, which may have been lost, or nil.
	latest *session
}

func newRegistration() registration {
	host, _ := os.Hostname() // It only helps the server's administrator.
	return registration{name: nfs4.ExchangeIDArgs{
		Verifier: uint64(time.Now().UnixNano()), Owner: fmt.Appendf(nil, "nfsrdma %s %d %s", host, os.Getpid(), rand.Text()),
	}}
}

// callAlone sends one operation without a session.
func (c *Client) callAlone(ctx context.Context, op nfs4.Op, args, result CodeFunc) error {
	return c.callAloneBy(ctx, c.transport.RoundTrip, op, args, result)
}

func (c *Client) callAloneBy(
	ctx context.Context, roundTrip func(context.Context, *rpc.Call) (rpc.Result, error), op nfs4.Op, args, result CodeFunc,
) error {
	x := c.beginAlone(c.config.Credential)
	defer x.End()
	x.Op(op, args)
	if x.Room(sessionResult); op == nfs4.OpExchangeID { // The others stay inline: to cancel a call with a chunk can cost its connection.
		x.Room(5 * nfs4.MaxOpaque)
	}
	// Linux wants CREATE_SESSION from the address that EXCHANGE_ID came from.
	x.call.Affinity, x.call.SamePath = 1, true
	x.seal()
	x.startCount()
	used, err := roundTrip(ctx, &x.call)
	if x.tally.tried(used.OnWire, err); err == nil {
		err = x.takeReply(used)
	}
	if x.endCount(err); err != nil {
		return err
	}
	return x.Result(op, result)
}

// exchangeID asks for the client ID, which is a new one if the server has forgotten this client.
func (c *Client) exchangeID(ctx context.Context) (server string, _ error) {
	r := &c.registration
	var res nfs4.ExchangeIDRes
	if err := c.callAlone(ctx, nfs4.OpExchangeID, r.name.Code, func(coder *nfs4.Coder) {
		res.Code(coder)
		server = fmt.Sprintf("%q %q %d", res.MajorID, res.Scope, res.MinorID)
	}); err != nil {
		return "", err
	}
	known := r.epoch > 0 && res.Client == r.id && res.Flags&nfs4.ExchangeConfirmed != 0
	if !known {
		r.id, r.epoch, r.reclaimed, r.latest = res.Client, r.epoch+1, false, nil
	}
	if !known || r.distrusted {
		r.sequence, r.distrusted = res.Sequence, false
	}
	return server, nil
}

func (c *Client) createSession(ctx context.Context) (*session, error) {
	r := &c.registration
	if _, err := c.exchangeID(ctx); err != nil {
		return nil, err
	}
	// The server may still have the last one, and would keep it for as long as the client lives.
	if err := c.destroySession(ctx); err != nil {
		return nil, err
	}
	args := nfs4.CreateSessionArgs{
		Client: r.id, Sequence: r.sequence,
		Fore: nfs4.Channel{
			MaxRequest: wantedSize, MaxResponse: wantedSize, MaxCachedResponse: cachedResponse,
			MaxOps: wantedOps, Slots: uint32(c.config.Slots),
		},
		Back: backLimits, CallbackProgram: nfs4.CallbackProgram, // Servers check these even if no backchannel is asked for.
	}
	if c.config.Backchannel != nil {
		args.Flags = nfs4.SessionBackchannel
	}
	var res nfs4.CreateSessionRes
	if err := c.callAlone(ctx, nfs4.OpCreateSession, args.Code, res.Code); err != nil {
		r.distrusted = refused(err) // Servers differ in whether a refusal takes the number.
		if errors.Is(err, nfs4.ErrClidInUse) {
			err = errAddressChanged
		}
		return nil, err
	}
	res.Fore.Slots = min(res.Fore.Slots, args.Fore.Slots)
	r.sequence, r.latest = r.sequence+1, newSession(res.Session, res.Fore, r.epoch)
	r.latest.hasBackchannel = args.Flags&res.Flags&nfs4.SessionBackchannel != 0
	if got := res.Fore; got.Slots == 0 || got.MaxOps < minOps || min(got.MaxRequest, got.MaxResponse) < minSize {
		return nil, protocolError(nfs4.OpCreateSession, fmt.Sprintf("the session is too small to use: %+v", got))
	}
	return r.latest, nil
}

// destroySession ends the latest session, if there is one. It returns an error if that is worth another try.
func (c *Client) destroySession(ctx context.Context) error {
	r := &c.registration
	if r.latest == nil {
		return nil
	}
	err := c.callAlone(ctx, nfs4.OpDestroySession, r.latest.id.Code, nil)
	if unanswered(err) || errors.Is(err, nfs4.ErrDelay) {
		return err
	}
	r.latest = nil
	return nil
}

// unregister ends the client ID, if there is one.
func (c *Client) unregister(ctx context.Context) {
	if r := &c.registration; r.epoch > 0 {
		// The server may not have finished with the session. Any other failure leaves the rest to the lease.
		for pause := (backoff{}); pause.last < 100*time.Millisecond; {
			_ = c.destroySession(ctx) // If it fails, the client is busy.
			err := c.callAlone(ctx, nfs4.OpDestroyClientID, r.id.Code, nil)
			if !errors.Is(err, nfs4.ErrClientIDBusy) && !errors.Is(err, nfs4.ErrDelay) || pause.wait(ctx) != nil {
				return
			}
		}
	}
}

// Identify returns a text that is the same for all addresses at which one session can be used (RFC 8881 §2.10.5). It
// leaves no state on the server.
func Identify(ctx context.Context, roundTrip func(context.Context, *rpc.Call) (rpc.Result, error), credential rpc.Credential,
) (server string, err error) {
	c := &Client{
		transport: oneConnection{roundTrip: roundTrip}, config: Config{Credential: credential, Counter: noCounter{}},
		registration: newRegistration(),
	}
	for _, c.minor = range []uint32{1, 2} {
		if server, err = c.exchangeID(ctx); !errors.Is(err, nfs4.ErrMinorVersMismatch) {
			break
		}
	}
	c.unregister(ctx)
	return server, err
}

// oneConnection is the part of a transport that calls without a session use.
type oneConnection struct {
	rpc.Transport
	roundTrip func(context.Context, *rpc.Call) (rpc.Result, error)
}

func (t oneConnection) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	return t.roundTrip(ctx, call)
}

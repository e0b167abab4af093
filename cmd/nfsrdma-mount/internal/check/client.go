package check

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// A link is one connection.
type link interface {
	// exchange sends the calls together, and waits for all their replies.
	exchange(ctx context.Context, calls ...*call) error
	close()
}

// A call is one RPC, and what came of it.
type call struct {
	xid uint32
	// The message is head, data with its pad, and tail. data is the item that may move by Read chunk.
	head, data, tail []byte
	shape
	// reply is the RPC reply, and placed what came by Write chunk.
	reply, placed []byte
	// seen is empty over TCP.
	seen sighting
}

// A client is one connection at a time, which it makes when it is first needed. In version 4 it also has a session.
type client struct {
	t     *trial
	offer offer
	link  link
	// port is the source port for the next RDMA connection, or zero for any.
	port uint16
	// last is the latest call.
	last *call
	session
	// callbacks is nil unless the client has a backchannel.
	callbacks chan callback
}

func (c *client) connect() link {
	if c.link != nil {
		return c.link
	}
	var backchannel rpc.Backchannel
	if c.callbacks != nil {
		backchannel.Handler = c.answer
	}
	var l link
	var err error
	if c.t.device == nil {
		l, err = dialTCP(c.t, backchannel)
	} else {
		l, err = dialRDMA(c.t, c.offer, c.port, backchannel)
	}
	if err != nil {
		if c.offer == c.t.usualOffer() {
			c.t.obstacle = errors.New("cannot connect: " + err.Error())
		}
		stop(NotTried, "cannot connect: %v", err)
	}
	c.link, c.port = l, 0
	return l
}

// cut ends the connection.
func (c *client) cut() {
	if c.link != nil {
		c.link.close()
	}
	c.link = nil
}

// reconnect makes the rest of the check use a new connection, with a changed offer.
func (c *client) reconnect(change func(*offer)) *rdmaLink {
	c.cut()
	change(&c.offer)
	return c.rdma()
}

func (c *client) rdma() *rdmaLink { return c.connect().(*rdmaLink) }

// end leaves nothing of the client on the server.
func (c *client) end() {
	if c.offer != c.t.usualOffer() {
		c.cut()
		c.offer = c.t.usualOffer()
	}
	if c.t.obstacle == nil {
		c.endSession()
	}
	c.cut()
	c.session = session{}
}

func (t *trial) program() rpc.Procedure {
	if t.options.Version == nfs.Version3 {
		return rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version}
	}
	return rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version}
}

func (c *client) newCall(procedure uint32, s shape) *call {
	p := c.t.program()
	p.Number = procedure
	return &call{xid: rand.Uint32(), head: rpc.AppendCall(nil, p, c.t.mount.Credential(c.t.ctx)), shape: s}
}

// exchange ends the check unless each call gets a reply whose transport header is sound.
func (c *client) exchange(what string, calls ...*call) {
	c.t.use("NULL")
	for _, subject := range calls[0].subjects() {
		c.t.use(subject)
	}
	c.last = calls[0]
	err := c.tracedExchange(calls...)
	if err == nil {
		return
	}
	c.cut()
	if local, ok := errors.AsType[localError](err); ok {
		stop(NotTried, "%s: %v", what, local.error)
	}
	expect(!errors.Is(err, context.DeadlineExceeded), "%s: no reply within the check's %v", what, c.t.options.Timeout)
	stop(Wrong, "%s: %v", what, err)
}

// A localError is a failure that is not the server's.
type localError struct{ error }

// results decodes one reply.
type results struct {
	xdr.Decoder
	what string
	// chunk is true until the result that belongs in the Write chunk has been taken from placed.
	chunk  bool
	placed []byte
}

func (c *client) send(what string, k *call) *results {
	c.exchange(what, k)
	body, err := rpc.ParseReply(k.reply)
	if _, refused := errors.AsType[*rpc.AuthError](err); refused {
		stop(NotTried, "%s: %v", what, err)
	}
	expect(err == nil, "%s: %v", what, err)
	return &results{Decoder: xdr.NewDecoder(body), what: what, chunk: k.write.size > 0, placed: k.placed}
}

// bulk returns the bytes that follow a length word. A chunk that counts the pad is left to a check of its own.
func (r *results) bulk(length uint32) []byte {
	if !r.chunk || r.Err() != nil {
		return r.Fixed(int(min(length, 1<<30)))
	}
	r.chunk = false
	expect(uint64(length) <= uint64(len(r.placed)) && len(r.placed) <= xdr.RoundUp(int(length)),
		"%s: the length word says %d, and the Write chunk holds %d bytes", r.what, length, len(r.placed))
	return r.placed[:length]
}

func (r *results) end() {
	expect(r.Err() == nil, "%s: the result does not decode: %v", r.what, r.Err())
	expect(len(r.Rest()) == 0, "%s: %d stray bytes follow the result", r.what, len(r.Rest()))
}

// A tcpLink is the ordinary transport, which has nothing to forgive over TCP.
type tcpLink struct{ rpc.Transport }

func dialTCP(t *trial, backchannel rpc.Backchannel) (link, error) {
	server, err := netip.ParseAddrPort(t.path.Server)
	if err != nil {
		return nil, err
	}
	o := nfsrdma.Options{Proto: nfsrdma.TCP, Port: int(server.Port()), ReservedPort: t.options.ReservedPort, Backchannel: backchannel}
	if t.path.Local.IsValid() {
		o.LocalPorts = []netip.Addr{t.path.Local}
	}
	transport, err := nfsrdma.Dial(t.ctx, server.Addr().String(), t.program().Program, t.program().Version, o)
	return tcpLink{transport}, err
}

func (l tcpLink) exchange(ctx context.Context, calls ...*call) error {
	const room = 16 << 10
	for _, k := range calls {
		sent := rpc.Call{Head: k.head, Payload: k.data, Tail: k.tail, Reply: make([]byte, room+k.inline), NoResend: true}
		result, err := l.RoundTrip(ctx, &sent)
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		k.reply = sent.Reply[:result.ReplyLen]
	}
	return nil
}

func (l tcpLink) close() { _ = l.Close() }

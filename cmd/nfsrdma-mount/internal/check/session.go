package check

import (
	"crypto/rand"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// A session is a client's registration in version 4. It has one slot.
type session struct {
	owner    string
	verifier uint64
	id       nfs4.ClientID
	session  nfs4.SessionID
	// sequence is the slot's next number, or zero while there is no session.
	sequence uint32
	// bound is whether the server took the connection for callbacks.
	bound bool
	// cache asks the server to keep its replies.
	cache bool
}

type coder interface{ Code(*nfs4.Coder) }

type coderFunc func(*nfs4.Coder)

func (f coderFunc) Code(c *nfs4.Coder) { f(c) }

// An op is one operation of a COMPOUND.
type op struct {
	code      nfs4.Op
	args, res coder
	// data, which may move by Read chunk, follows args, and rest follows that.
	data []byte
	rest coder
	// bulk, if set, decodes what follows res.
	bulk func(*results)
}

func do(code nfs4.Op, args, res coder) op { return op{code: code, args: args, res: res} }

func putfh(handle []byte) op { return do(nfs4.OpPutFH, new(nfs4.Handle(handle)), nil) }

func (c *client) minor() uint32 {
	if c.t.options.Version == nfs.Version42 {
		return 2
	}
	return 1
}

// compound sends ops as they are, and returns the last one that the server ran, with its status.
func (c *client) compound(s shape, ops ...op) (last nfs4.Op, status nfs4.Status) {
	var names []string
	for _, o := range ops {
		c.t.use(o.code.String())
		names = append(names, o.code.String())
	}
	tag := strings.Join(names, " ")
	k := c.newCall(nfs4.ProcCompound, s)
	out := &nfs4.Coder{Out: k.head}
	(&nfs4.CompoundArgs{Tag: []byte(tag), Minor: c.minor(), Count: uint32(len(ops))}).Code(out)
	for _, o := range ops {
		if out.Uint32((*uint32)(&o.code)); o.args != nil {
			o.args.Code(out)
		}
		if o.data != nil {
			k.head, k.data, out.Out = out.Out, o.data, nil
		}
		if o.rest != nil {
			o.rest.Code(out)
		}
	}
	if k.tail = out.Out; k.data == nil {
		k.head, k.tail = out.Out, nil
	}
	return decode(c.send(tag, k), ops)
}

func decode(r *results, ops []op) (last nfs4.Op, status nfs4.Status) {
	in := &nfs4.Coder{In: &r.Decoder}
	var res nfs4.CompoundRes
	if res.Code(in); res.Count == 0 && res.Status != nfs4.OK {
		return ops[0].code, res.Status
	}
	for _, o := range ops {
		got, status := nfs4.Op(r.Uint32()), nfs4.Status(r.Uint32())
		if r.Err() != nil {
			break
		}
		expect(got == o.code || status == nfs4.ErrOpIllegal, "%s: the result of %v came in place of that of %v", r.what, got, o.code)
		if status != nfs4.OK {
			expect(status == res.Status, "%s: the COMPOUND has status %d, and its last result %d", r.what, res.Status, status)
			return o.code, status
		}
		if o.res != nil {
			o.res.Code(in)
		}
		if o.bulk != nil {
			o.bulk(r)
		}
	}
	r.end()
	expect(int(res.Count) == len(ops), "%s: the reply counts %d results", r.what, res.Count)
	return ops[len(ops)-1].code, res.Status
}

// alone sends an operation that needs no session, and must succeed.
func (c *client) alone(o op) {
	_, status := c.compound(shape{}, o)
	for c.t.again(status) {
		_, status = c.compound(shape{}, o)
	}
	expectStatus(o.code.String(), status, nfs4.OK)
}

// try sends ops once, in the session.
func (c *client) try(s shape, ops ...op) (nfs4.Op, nfs4.Status) {
	if c.sequence == 0 {
		c.startSession()
		c.must(do(nfs4.OpReclaimComplete, new(nfs4.ReclaimCompleteArgs), nil))
	}
	args := nfs4.SequenceArgs{Session: c.session.session, Sequence: c.sequence, CacheThis: c.cache}
	var res nfs4.SequenceRes
	first := op{code: nfs4.OpSequence, args: &args, res: &res, bulk: func(*results) {
		expect(res.Session == args.Session && res.Sequence == args.Sequence && res.Slot == 0,
			"SEQUENCE: the result names another session, slot or sequence number")
		c.sequence++
	}}
	return c.compound(s, append([]op{first}, ops...)...)
}

// want sends ops until the server has time for them, and ends the check unless the status is the given one.
func (c *client) want(want nfs4.Status, s shape, ops ...op) {
	last, status := c.try(s, ops...)
	for c.t.again(status) {
		last, status = c.try(s, ops...)
	}
	expectStatus(last.String(), status, want)
}

func (c *client) must(ops ...op) { c.want(nfs4.OK, shape{}, ops...) }

// startSession presents the client as newly started, so that the server drops any state that it had (RFC 8881 §8.4.1).
func (c *client) startSession() {
	if c.owner == "" {
		c.owner = "nfsrdma check " + rand.Text()
	}
	c.verifier++
	var client nfs4.ExchangeIDRes
	c.alone(do(nfs4.OpExchangeID, &nfs4.ExchangeIDArgs{Owner: []byte(c.owner), Verifier: c.verifier}, &client))
	const headers, small = 4096, 1024
	args := nfs4.CreateSessionArgs{
		Client: client.Client, Sequence: client.Sequence, CallbackProgram: nfs4.CallbackProgram,
		Fore: nfs4.Channel{MaxRequest: largest + headers, MaxResponse: largest + headers, MaxCachedResponse: small, MaxOps: 8, Slots: 1},
		Back: nfs4.Channel{MaxRequest: small, MaxResponse: small, MaxOps: 2, Slots: 1},
	}
	if c.callbacks != nil {
		args.Flags = nfs4.SessionBackchannel
	}
	var res nfs4.CreateSessionRes
	c.alone(do(nfs4.OpCreateSession, &args, &res))
	c.id, c.session.session, c.sequence, c.bound = client.Client, res.Session, 1, res.Flags&nfs4.SessionBackchannel != 0
}

func (c *client) destroySession() {
	c.alone(do(nfs4.OpDestroySession, &c.session.session, nil))
	c.sequence = 0
	c.alone(do(nfs4.OpDestroyClientID, &c.id, nil))
	c.owner = ""
}

// endSession starts anew first, which is the one sure way to be rid of whatever a failed check has left.
func (c *client) endSession() {
	if c.owner != "" {
		attempt(func() {
			c.startSession()
			c.destroySession()
		})
	}
}

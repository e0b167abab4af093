package check

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	service "github.com/nfsrdma/nfsrdma/internal/transport/callback"
	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// An offer is what a connection says of itself.
type offer struct {
	rpcrdma.PrivateData
	// silent leaves the private data out.
	silent  bool
	credits int
}

const usualInline = 4096

func (t *trial) usualOffer() offer {
	inline := cmp.Or(t.options.Inline, usualInline)
	return offer{PrivateData: rpcrdma.PrivateData{SendSize: inline, ReceiveSize: inline}, credits: 1}
}

// An rdmaLink is a connection that sends exactly the chunks that it is told to, and notes what the server does.
type rdmaLink struct {
	offer  offer
	mode   reg.Mode
	device verbs.Attributes
	pd     verbs.ProtectionDomain
	qp     verbs.QueuePair
	// owned is closed from last to first.
	owned []io.Closer

	theirs        rpcrdma.PrivateData
	announced     bool
	send, receive int // The inline thresholds.

	// memory holds buffers of one size: one for each credit, one to answer callbacks from, and then the Receives.
	memory     []byte
	region     verbs.Segment
	bufferSize int

	arrivals  chan arrival
	receiving sync.WaitGroup
}

// An arrival is a Send from the server.
type arrival struct {
	message     []byte
	invalidated *verbs.Key
}

func dialRDMA(t *trial, o offer, port uint16, backchannel rpc.Backchannel) (_ link, err error) {
	// The buffers are larger than is announced, so that a Send which is too large can be seen.
	l := &rdmaLink{offer: o, mode: t.mode, device: t.device.Attributes(), bufferSize: max(o.SendSize, o.ReceiveSize) + usualInline}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	const spareReceives, maxRegions = 3, 64
	config := verbs.QPConfig{
		SendDepth: 2 * (o.credits + maxRegions), ReceiveDepth: o.credits + spareReceives,
		InboundReads: l.device.MaxReads, LocalAddr: t.path.Local, LocalPort: port,
	}
	if !o.silent {
		config.PrivateData = o.Append(nil)
	}
	if l.pd, err = t.device.AllocPD(); err != nil {
		return nil, err
	}
	l.owned, l.memory = append(l.owned, l.pd), make([]byte, (o.credits+1+config.ReceiveDepth)*l.bufferSize)
	region, err := l.pd.Register(l.memory, verbs.LocalWrite)
	if err != nil {
		return nil, err
	}
	l.owned, l.region = append(l.owned, region), region.Local()
	for i := range config.ReceiveDepth {
		config.Receives = append(config.Receives, l.receiveInto(o.credits+1+i))
	}
	received := make(chan verbs.Completion, config.ReceiveDepth)
	config.CQ, err = t.device.CreateCQ(verbs.CQConfig{Depth: config.SendDepth + config.ReceiveDepth, Handle: func(done []verbs.Completion) {
		for _, c := range done {
			if c.Op == verbs.OpReceive && c.Err == nil {
				received <- c
			}
		}
	}})
	if err != nil {
		return nil, err
	}
	l.owned = append(l.owned, config.CQ)
	// A handshake that is broken off can stop the listener of Linux's siw for good.
	ctx, cancel := t.uninterrupted(t.ctx)
	defer cancel()
	qp, err := l.pd.Dial(ctx, t.path.Server, config)
	if err != nil {
		return nil, err
	}
	l.qp, l.owned, l.arrivals = qp, append(l.owned, qp), make(chan arrival, o.credits)
	l.theirs, l.announced = rpcrdma.ParsePrivateData(qp.Peer().PrivateData)
	l.send, l.receive = min(o.SendSize, l.theirs.ReceiveSize), min(o.ReceiveSize, l.theirs.SendSize)
	callbacks, err := service.NewService(backchannel)
	if err != nil {
		return nil, err
	}
	l.receiving.Go(func() { l.sortArrivals(received, callbacks) })
	return l, nil
}

func (l *rdmaLink) close() {
	if l.qp != nil {
		l.qp.Disconnect()
	}
	l.receiving.Wait()
	closeAll(l.owned)
}

func closeAll(owned []io.Closer) {
	for _, c := range slices.Backward(owned) {
		_ = c.Close()
	}
}

func (l *rdmaLink) localPort() uint16 {
	if bound, ok := l.qp.(verbs.PortReporter); ok {
		return bound.LocalPort()
	}
	return 0
}

func (l *rdmaLink) receiveInto(buffer int) verbs.ReceiveRequest {
	return verbs.ReceiveRequest{ID: uint64(buffer), Local: l.region.Slice(buffer*l.bufferSize, l.bufferSize)}
}

func (l *rdmaLink) sendFrom(buffer int, message []byte) verbs.SendRequest {
	copy(l.memory[buffer*l.bufferSize:][:l.bufferSize], message)
	return verbs.SendRequest{Op: verbs.OpSend, Signaled: true, Local: l.region.Slice(buffer*l.bufferSize, len(message))}
}

// sortArrivals answers callbacks, and hands all else to exchange, until the connection ends.
func (l *rdmaLink) sortArrivals(received <-chan verbs.Completion, callbacks *service.Service) {
	defer callbacks.Close()
	responder := callbacks.NewResponder()
	if responder != nil {
		defer responder.End()
	}
	for {
		var c verbs.Completion
		select {
		case c = <-received:
		case <-l.qp.Done():
			return
		}
		a := arrival{message: slices.Clone(l.memory[int(c.ID)*l.bufferSize:][:c.Length])}
		if c.HasInvalidated {
			a.invalidated = &c.Invalidated
		}
		_ = l.qp.PostReceive([]verbs.ReceiveRequest{l.receiveInto(int(c.ID))}) // It fails only on a connection that has ended.
		var h rpcrdma.Header
		if body, err := h.Parse(a.message); err == nil && responder != nil && h.Proc == rpcrdma.ProcMsg && rpcmsg.IsCall(body) {
			header, _ := (&rpcrdma.Header{XID: h.XID, Credits: 1}).Append(nil)
			_ = l.qp.PostSend([]verbs.SendRequest{l.sendFrom(l.offer.credits, append(header, responder.Reply(body)...))})
			continue
		}
		select {
		case l.arrivals <- a:
		case <-l.qp.Done():
			return
		}
	}
}

var errCut = errors.New("the connection was cut on purpose")

func (l *rdmaLink) exchange(ctx context.Context, calls ...*call) (err error) {
	waiting := map[uint32]*exposure{}
	var all []*exposure
	defer func() {
		if err != nil {
			l.qp.Disconnect()
		}
		for _, e := range all {
			closeAll(e.owned)
		}
	}()
	var requests []verbs.SendRequest
	for i, k := range calls {
		e := &exposure{link: l, call: k}
		all, waiting[k.xid] = append(all, e), e
		message, err := e.marshal()
		if err != nil {
			return localError{err}
		}
		requests = append(append(requests, e.requests...), l.sendFrom(i, message))
	}
	if err := l.qp.PostSend(requests); err != nil {
		return localError{err}
	}
	if calls[0].abandon {
		return errCut
	}
	for len(waiting) > 0 {
		select {
		case a := <-l.arrivals:
			xid := binary.BigEndian.Uint32(slices.Concat(a.message, make([]byte, 4)))
			e := waiting[xid]
			if e == nil {
				return errors.New("a reply has the XID of no waiting call")
			}
			delete(waiting, xid)
			if err := e.unmarshal(a); err != nil {
				return err
			}
		case <-l.qp.Done():
			return fmt.Errorf("the connection ended: %w", l.qp.Err())
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

package hca

import (
	"errors"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// inbound carries out the FPDUs (iWARP's frames) that the peer sends. A payload is placed as it arrives, but nothing
// else takes effect before the frame's CRC is checked.
type inbound struct {
	link    *iwarpLink
	pair    *queuePair
	stream  stream
	inFrame bool
	// msn is the sequence number of the last whole message on each untagged queue.
	msn [iwarp.Queues]uint32

	// receiving is whether a Send has begun to arrive. room is its Receive, of which received bytes are filled.
	receiving bool
	room      span
	received  int

	// reading is whether a Read Response has begun to arrive. read is its request, of which placed bytes are filled.
	reading bool
	read    transfer
	placed  int
}

// process carries out what the stream has read.
func (in *inbound) process() (err error) {
	h := &in.stream.header
	for {
		if !in.inFrame {
			if in.inFrame, err = in.stream.begin(); !in.inFrame {
				return err
			}
			if in.stream.target, err = in.checkHeader(h); err != nil {
				return err
			}
		}
		if whole, err := in.stream.finish(); !whole {
			return err
		}
		in.inFrame = false
		if err := in.completeFrame(h); err != nil {
			return err
		}
		if l := in.link; !l.peerHasSent.Load() {
			l.peerHasSent.Store(true)
			l.wakeWriter()
		}
	}
}

// checkHeader returns where an FPDU's payload goes, or the rule that its header breaks.
func (in *inbound) checkHeader(h *iwarp.Header) (target span, err error) {
	if !h.Op.Tagged() {
		if h.MSN != in.msn[h.Op.Queue()]+1 {
			return target, iwarp.CauseMSN
		}
		if h.Last {
			in.msn[h.Op.Queue()]++
		}
	}
	switch h.Op {
	case iwarp.OpWrite:
		target, err = in.pair.resolve(verbs.Segment{Key: verbs.Key(h.STag), Addr: h.Offset, Length: uint32(h.Length)}, verbs.RemoteWrite)
		if v, ok := errors.AsType[violation](err); ok {
			err = refused(v.cause.Tagged())
		}
	case iwarp.OpReadRequest:
		if h.Length != iwarp.ReadRequestSize || h.Offset != 0 || !h.Last {
			err = iwarp.CauseLength
		}
	case iwarp.OpTerminate:
		if h.Length < iwarp.TerminateSize || h.Length > maxControl {
			err = iwarp.CauseLength
		}
	case iwarp.OpReadResponse:
		return in.checkReadResponse(h)
	default:
		return in.checkSend(h)
	}
	return target, err
}

func (in *inbound) checkSend(h *iwarp.Header) (_ span, err error) {
	if !in.receiving {
		if in.room, err = in.pair.nextReceive(); err != nil {
			return span{}, err
		}
		in.received = 0
	}
	if h.Offset != uint64(in.received) {
		return span{}, iwarp.CauseOffset
	}
	if h.Length > in.room.length-in.received {
		return span{}, in.pair.failReceive(errTooLong)
	}
	in.receiving, in.received = !h.Last, in.received+h.Length
	return in.room.slice(in.received-h.Length, h.Length), nil
}

// checkReadResponse accepts only the next bytes of the oldest Read, so a sink is open to nothing else.
func (in *inbound) checkReadResponse(h *iwarp.Header) (span, error) {
	if l := in.link; !in.reading {
		l.mu.Lock()
		in.read, in.reading = l.reads.pop()
		l.mu.Unlock()
		in.placed = 0
	}
	sink := in.read.local
	left := int(sink.Length) - in.placed
	switch {
	case !in.reading:
		return span{}, iwarp.CauseOpcode
	case verbs.Key(h.STag) != sink.Key:
		return span{}, refused(iwarp.CauseTaggedSTag)
	case h.Offset != sink.Addr+uint64(in.placed) || h.Length > left || h.Last && h.Length < left:
		return span{}, refused(iwarp.CauseTaggedBounds)
	}
	in.reading, in.placed = !h.Last, in.placed+h.Length
	return in.read.memory.slice(in.placed-h.Length, h.Length), nil
}

// completeFrame acts on an FPDU that has arrived whole.
func (in *inbound) completeFrame(h *iwarp.Header) (err error) {
	switch {
	case h.Op == iwarp.OpTerminate:
		err = terminatedByPeer(iwarp.ParseTerminate((*[iwarp.TerminateSize]byte)(in.stream.control)))
		in.pair.fail(err)
	case !h.Last || h.Op == iwarp.OpWrite:
	case h.Op == iwarp.OpReadRequest:
		err = in.respond(iwarp.ParseReadRequest((*[iwarp.ReadRequestSize]byte)(in.stream.control)))
	case h.Op != iwarp.OpReadResponse:
		err = in.pair.received(in.received, h.Op.Invalidates(), verbs.Key(h.STag))
	case in.pair.finish(in.read.index, nil):
		in.link.wakeWriter()
	}
	return err
}

func (in *inbound) respond(request iwarp.ReadRequest) error {
	source, err := in.pair.resolve(
		verbs.Segment{Key: verbs.Key(request.SourceSTag), Addr: request.SourceOffset, Length: request.Size}, verbs.RemoteRead)
	if err != nil {
		return err
	}
	l := in.link
	l.mu.Lock()
	queued := l.responses.push(message{
		header:  iwarp.Header{Op: iwarp.OpReadResponse, STag: request.SinkSTag, Offset: request.SinkOffset},
		payload: source,
	})
	l.mu.Unlock()
	if !queued {
		return iwarp.CauseTooManyReads
	}
	l.wakeWriter()
	return nil
}

package xprt

// A slotPool hands out a connection's slots, first come first served, as credits and the send queue allow. The
// connection's lock guards it.
type slotPool struct {
	// requested is the number of credits that each call asks the server for.
	requested int
	// limit is the most calls that may be unanswered: the server's grant, clamped.
	limit int
	// keepOneFrom is the least grant of which one credit is kept for a probe.
	keepOneFrom int
	// taken counts the slots that are out of the pool, which include those of all unanswered calls.
	taken int
	// probe is the slot that a probe has taken, or nil.
	probe *slot

	idle []*slot
	// unretired holds slots whose calls are over, but whose requests still take up entries of the send queue.
	unretired []*slot
	// retired is how many requests are known to have left the send queue, counted as poster.count is.
	retired uint64

	// queue is the head of a circular list of the calls that wait for a slot.
	queue waiter
	// spare is a list of waiters to use again, so that waiting does not allocate.
	spare *waiter
}

// A waiter is a call in the queue. It is sent a slot, or nil if the connection ends.
type waiter struct {
	slot           chan *slot
	previous, next *waiter
	queued         bool
}

func (p *slotPool) init(requested int, slots []slot, keepOneFrom int) {
	p.keepOneFrom = keepOneFrom
	p.requested, p.limit = requested, 1 // RFC 8166 §3.3.3
	p.queue.previous, p.queue.next = &p.queue, &p.queue
	p.unretired = make([]*slot, 0, len(slots))
	for i := range slots {
		p.idle = append(p.idle, &slots[i])
	}
}

// grant records the server's offer. Zero would stall every call, and more than was requested would outrun the Receives.
func (p *slotPool) grant(credits uint32) {
	p.limit = int(min(max(credits, 1), uint32(p.requested)))
	p.serveWaiters()
}

// take returns a slot, or else a place in the queue.
func (p *slotPool) take() (*slot, *waiter) {
	// Whenever there is room the queue is empty, so this overtakes no waiting call.
	if p.hasRoom() {
		return p.pop(), nil
	}
	w := p.spare
	if w == nil {
		w = &waiter{slot: make(chan *slot, 1)}
	}
	p.spare = w.next
	w.previous, w.next, w.queued = p.queue.previous, &p.queue, true
	w.previous.next, w.next.previous = w, w
	return nil, w
}

// takeForProbe returns a slot ahead of the queue, or nil if no credit is free. It never takes the only credit, since timeo
// applies neither to the probe nor to a call that waits behind it.
func (p *slotPool) takeForProbe() *slot {
	if p.limit == 1 || p.taken >= p.limit || len(p.idle) == 0 {
		return nil
	}
	p.probe = p.pop()
	return p.probe
}

// leave ends a wait. A slot that was handed over but not received is passed on.
func (p *slotPool) leave(w *waiter) {
	if w.queued {
		w.unlink()
	}
	select {
	case s := <-w.slot:
		if s != nil {
			p.put(s)
		}
	default:
	}
	w.next, p.spare = p.spare, w
}

func (w *waiter) unlink() {
	w.previous.next, w.next.previous, w.queued = w.next, w.previous, false
}

// put takes a slot back. It can be handed out again only once its requests have left the send queue.
func (p *slotPool) put(s *slot) {
	if p.taken--; s == p.probe {
		p.probe = nil
	}
	if s.lastRequest <= p.retired {
		p.idle = append(p.idle, s)
	} else {
		p.unretired = append(p.unretired, s)
	}
	p.serveWaiters()
}

// retire notes a signalled completion, which frees the send queue up to count.
func (p *slotPool) retire(count uint64) {
	p.retired = count
	unretired := p.unretired[:0]
	for _, s := range p.unretired {
		if s.lastRequest <= count {
			p.idle = append(p.idle, s)
		} else {
			unretired = append(unretired, s)
		}
	}
	p.unretired = unretired
	p.serveWaiters()
}

func (p *slotPool) hasRoom() bool {
	kept := 0
	if p.limit >= p.keepOneFrom && p.probe == nil { // A probe that is out holds the kept credit, and taken counts it.
		kept = 1
	}
	return p.taken+kept < p.limit && len(p.idle) > kept
}

func (p *slotPool) pop() *slot {
	s := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	p.taken++
	return s
}

// serveWaiters hands slots to waiting calls while there is room.
func (p *slotPool) serveWaiters() {
	for w := p.queue.next; w != &p.queue && p.hasRoom(); w = p.queue.next {
		w.unlink()
		w.slot <- p.pop()
	}
}

// rejectWaiters tells every waiting call that the connection has ended.
func (p *slotPool) rejectWaiters() {
	for w := p.queue.next; w != &p.queue; w = p.queue.next {
		w.unlink()
		w.slot <- nil
	}
}

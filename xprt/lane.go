package xprt

import (
	"context"
	"errors"

	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// maxStaleRejects bounds the dials that follow at once. One is enough for the server to drop the old connection.
const maxStaleRejects = 3

// A buffer is one Send's worth of registered memory.
type buffer struct {
	bytes   []byte
	segment verbs.Segment
}

// A lane is what outlives each of the connections that take one place among the nconnect. That includes its locked
// memory, so that nothing else can take it during a reconnect. Only the lane's dials use it, one at a time.
type lane struct {
	// endpoint is nil until a route has been found, and so are the fields that belong to its device.
	endpoint *endpoint
	sizes    sizes
	memory   verbs.MemoryRegion
	buffers  []buffer
	// queueBytes is the locked memory that is reserved for the queues.
	queueBytes int64
	// lastPort is asked for again: some servers' duplicate request caches know a resent call by its source port.
	lastPort uint16
}

// connect makes the connection of one lane.
func (t *Transport) connect(ctx context.Context, a redial.Attempt) (redial.Conn, error) {
	l := &t.lanes[a.Lane]
	if err := t.endpoints.attach(ctx, l, a.Path); err != nil {
		return nil, err
	}
	for s, stale := l.sizes, 0; ; {
		c, err := t.open(ctx, a, s)
		switch {
		case err == nil:
			return c, nil
		case l.endpoint == nil: // The device has gone.
			return nil, err
		case errors.Is(err, verbs.ErrStaleConnection) && stale < maxStaleRejects:
			stale++
		case errors.Is(err, verbs.ErrExhausted) && s.credits > 1:
			// The queues are deeper than the adapter can make, whatever it reports, or others hold the locked memory.
			s.credits /= 2
		default:
			return nil, err
		}
	}
}

// pinMemory registers the lane's buffers with its endpoint, and reserves the memory of its queues. If others have left
// too little, there are fewer credits.
func (l *lane) pinMemory() error {
	for l.sizes = l.endpoint.sizes; ; l.sizes.credits /= 2 {
		if err := l.tryPinMemory(); !errors.Is(err, verbs.ErrExhausted) || l.sizes.credits == 1 {
			return err
		}
	}
}

func (l *lane) tryPinMemory() (err error) {
	e, s := l.endpoint, &l.sizes
	queueBytes := min(s.queueBytes(), e.queueShare)
	if err = e.reserve(queueBytes); err != nil {
		return err
	}
	bytes := make([]byte, s.bufferBytes())
	memory, err := e.pd.Register(bytes, verbs.LocalWrite)
	if err != nil {
		e.unreserve(queueBytes)
		return err
	}
	l.memory, l.queueBytes = memory, queueBytes
	for start := 0; start < len(bytes); start += s.inline {
		end := start + s.inline
		l.buffers = append(l.buffers, buffer{bytes: bytes[start:end:end], segment: memory.Local().Slice(start, s.inline)})
	}
	return nil
}

// unpinMemory undoes pinMemory, if that succeeded.
func (l *lane) unpinMemory() error {
	err := closeAll(l.memory)
	l.endpoint.unreserve(l.queueBytes)
	l.memory, l.buffers, l.queueBytes = nil, nil, 0
	return err
}

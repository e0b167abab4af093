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

// A lane is what outlives each of the connections that take one place among the nconnect. That includes its
// buffers, so that nothing else can take their locked memory during a reconnect. Only the lane's dials use it, one at a time.
type lane struct {
	// endpoint is nil until a route has been found, and so are the fields that belong to its device.
	endpoint *endpoint
	sizes    sizes
	memory   verbs.MemoryRegion
	buffers  []buffer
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

// registerBuffers makes the lane's buffers on its endpoint. If others have left too little locked memory, there are
// fewer credits.
func (l *lane) registerBuffers() error {
	for l.sizes = l.endpoint.sizes; ; l.sizes.credits /= 2 {
		bytes, size := make([]byte, l.sizes.bufferBytes()), l.sizes.inline
		memory, err := l.endpoint.pd.Register(bytes, verbs.LocalWrite)
		if errors.Is(err, verbs.ErrExhausted) && l.sizes.credits > 1 {
			continue
		}
		if err != nil {
			return err
		}
		l.memory = memory
		for start := 0; start < len(bytes); start += size {
			end := start + size
			l.buffers = append(l.buffers, buffer{bytes: bytes[start:end:end], segment: memory.Local().Slice(start, size)})
		}
		return nil
	}
}

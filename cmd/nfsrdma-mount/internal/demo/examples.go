package demo

import (
	"context"
	"sync"

	"github.com/nfsrdma/nfsrdma/internal/tracetext"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// examples keeps one call with a Read chunk and one with a Write chunk. It prefers more segments, since their keys can
// end in different ways, and then fewer bytes. So both modes show the same calls.
type examples struct {
	// next is the user's own hook, or nil.
	next rpc.TraceFunc

	mu          sync.Mutex
	read, write example
}

type example struct {
	segments, bytes int
	summary         string
}

func (e *examples) trace(ctx context.Context, t *rpc.Trace) {
	if e.next != nil {
		e.next(ctx, t)
	}
	segments, bytes := len(t.Segments), t.PayloadLen+t.SinkLen
	if segments == 0 || bytes == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	kept := &e.write
	if t.Segments[0].Chunk == rpc.ReadChunk {
		kept = &e.read
	}
	if segments > kept.segments || segments == kept.segments && bytes < kept.bytes {
		*kept = example{segments, bytes, string(tracetext.AppendSummary(nil, t))}
	}
}

func (e *examples) summaries() (lines []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, kept := range []example{e.read, e.write} {
		if kept.summary != "" {
			lines = append(lines, kept.summary)
		}
	}
	return lines
}

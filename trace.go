package nfsrdma

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"

	"github.com/nfsrdma/nfsrdma/internal/tracetext"
	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// TraceTo returns a function for [Options.Trace] that writes the lines of trace=PATH to w, each with one Write and one
// at a time. A line that cannot be written is dropped, and logger, which may be nil, is told.
func TraceTo(w io.Writer, logger *slog.Logger) rpc.TraceFunc { return tracetext.New(w, logger).Trace }

// openTrace opens TraceFile, and makes Trace write to it too. closeTrace is nil if there is no such file.
func (o *Options) openTrace() (closeTrace func(), _ error) {
	if o.TraceFile == "" {
		return nil, nil
	}
	w, err := tracetext.Open(o.TraceFile, o.Logger)
	if err != nil {
		if e, ok := errors.AsType[*fs.PathError](err); ok {
			err = e.Err // The option names the path already.
		}
		return nil, optionError("trace="+o.TraceFile, fmt.Errorf("cannot open the trace: %w", err))
	}
	hook := o.Trace
	o.Trace = func(ctx context.Context, t *rpc.Trace) {
		if w.Trace(ctx, t); hook != nil {
			hook(ctx, t)
		}
	}
	return func() { _ = w.Close() }, nil // As with a failed write, the trace's trouble is not the caller's.
}

// afterClose returns t with a Close that then runs release. Each kind has a wrapper, which keeps its other methods.
func afterClose(t rpc.Transport, release func()) rpc.Transport {
	if rdma, ok := t.(*xprt.Transport); ok {
		return tracedRDMA{rdma, release}
	}
	tcp, _ := t.(*tcprpc.Transport) // There is no third kind.
	return tracedTCP{tcp, release}
}

type tracedRDMA struct {
	*xprt.Transport
	release func()
}

func (t tracedRDMA) Close() error {
	defer t.release()
	return t.Transport.Close()
}

type tracedTCP struct {
	*tcprpc.Transport
	release func()
}

func (t tracedTCP) Close() error {
	defer t.release()
	return t.Transport.Close()
}

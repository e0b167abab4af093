package tracetext

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// StandardError is the name that stands for it.
const StandardError = "-"

// warningInterval keeps a disk that is nearly full from filling the log too.
const warningInterval = time.Minute

// A Writer writes each line with one Write, so that several can append to one file. A failure to write fails no call:
// the line is dropped, the logger is told, and the next line that can be written says how many are missing.
type Writer struct {
	logger *slog.Logger
	// file is nil unless Open opened it.
	file *os.File

	mu   sync.Mutex
	to   io.Writer
	line []byte
	// dropped counts the lines since the last that was written whole, and torn is whether the output ends within one.
	dropped  int
	torn     bool
	warnedAt time.Time
}

// New returns a Writer to w. logger may be nil.
func New(w io.Writer, logger *slog.Logger) *Writer {
	return &Writer{to: w, logger: cmp.Or(logger, slog.New(slog.DiscardHandler))}
}

// Open returns a Writer that appends to the named file, or writes to [StandardError]. Only its owner can read a new
// file, since keys give access to memory.
func Open(name string, logger *slog.Logger) (*Writer, error) {
	if name == StandardError {
		return New(os.Stderr, logger), nil
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	w := New(file, logger)
	w.file = file
	return w, nil
}

// Trace is an [rpc.TraceFunc].
func (w *Writer) Trace(_ context.Context, t *rpc.Trace) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.line = w.line[:0]; w.torn {
		w.line = append(w.line, '\n')
	}
	if w.dropped > 0 {
		w.line = fmt.Appendf(w.line, "# %d line(s) could not be written\n", w.dropped)
	}
	w.line = Append(w.line, t)
	n, err := w.to.Write(w.line)
	if n > 0 {
		w.torn = w.line[n-1] != '\n'
	}
	if err == nil {
		w.dropped = 0
	} else if w.dropped++; w.dropped == 1 && time.Since(w.warnedAt) >= warningInterval {
		w.warnedAt = time.Now()
		w.logger.Warn("cannot write the trace, dropping lines", "cause", err)
	}
}

// Close closes the file that Open opened, if any.
func (w *Writer) Close() error {
	if w.file == nil {
		return nil
	}
	return w.file.Close()
}

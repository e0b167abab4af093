package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/fileops"
)

// A console is standard output and standard error. Its methods may be called concurrently.
type console struct {
	stdout   output
	stderr   io.Writer
	progress *display.Progress
	// failures counts the errors that have been reported.
	failures atomic.Int64
}

func newConsole(stdout, stderr io.Writer, stop context.CancelCauseFunc) *console {
	return &console{stdout: output{stdout, stop}, stderr: stderr, progress: display.NewProgress(stderr)}
}

// output is standard output. A write that fails stops the command, so no caller has to check.
type output struct {
	to   io.Writer
	stop context.CancelCauseFunc
}

func (o output) Write(p []byte) (int, error) {
	n, err := o.to.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		o.stop(signalError(syscall.SIGPIPE))
	} else if err != nil {
		o.stop(fmt.Errorf("cannot write to standard output: %w", fileops.Reason(err)))
	}
	return n, err
}

// printLine prints one line to standard output.
func (c *console) printLine(format string, args ...any) {
	c.writeLine(c.stdout, fmt.Sprintf(format, args...))
}

// writeLine escapes the whole line, since any part of it may come from a server.
func (c *console) writeLine(w io.Writer, line string) {
	c.progress.Above(func() { _, _ = fmt.Fprintln(w, display.Escape(line)) })
}

func (c *console) printJSON(value any) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.stdout, display.EscapeJSON(string(encoded)))
	return err
}

// say prints one line to standard error, after the program's name.
func (c *console) say(format string, args ...any) {
	c.writeLine(c.stderr, program+": "+fmt.Sprintf(format, args...))
}

// logger tells the user why a command waits, when a server stops answering.
func (c *console) logger() *slog.Logger { return slog.New(logHandler{console: c}) }

type logHandler struct {
	console *console
	attrs   []slog.Attr
}

func (logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h logHandler) WithGroup(string) slog.Handler { return h }

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{h.console, slices.Concat(h.attrs, attrs)}
}

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	words := []string{record.Message}
	for _, attr := range slices.AppendSeq(slices.Clone(h.attrs), record.Attrs) {
		words = append(words, attr.String())
	}
	h.console.say("%s", strings.Join(words, " "))
	return nil
}

// report prints an error and makes the exit status 1. The command may go on.
func (c *console) report(err error) {
	c.failures.Add(1)
	if errors.Is(err, fileops.ErrClosedPipe) {
		c.stdout.stop(signalError(syscall.SIGPIPE))
		return
	}
	c.say("%v", err)
}

// each calls work for one operand after another. It reports an error and goes on, unless ctx has ended.
func (c *console) each(ctx context.Context, operands []string, work func(operand string) error) {
	for _, operand := range operands {
		err := work(operand)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			c.report(err)
		}
	}
}

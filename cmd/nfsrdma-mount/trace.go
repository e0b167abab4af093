package main

import (
	"errors"
	"os"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/tracetext"
)

// traceToConsole takes trace=- over from the library, whose lines would run into the progress bar.
func (c *console) traceToConsole(o *nfsrdma.Options) {
	if o.TraceFile == tracetext.StandardError {
		o.TraceFile, o.Trace = "", nfsrdma.TraceTo(aboveProgress{c}, o.Logger)
	}
}

// aboveProgress is standard error, for whole lines that are escaped already.
type aboveProgress struct{ *console }

func (w aboveProgress) Write(p []byte) (n int, err error) {
	w.progress.Above(func() { n, err = w.stderr.Write(p) })
	return n, err
}

// checkDaemonTrace refuses a trace to the daemon's standard output or error, under any name. Those are pipes to
// startDaemon, which would wait for ever if they stayed open.
func checkDaemonTrace(o nfsrdma.Options) error {
	named, _ := os.Stat(o.TraceFile) // Opening the file reports what is wrong with it.
	stdout, _ := os.Stdout.Stat()
	stderr, _ := os.Stderr.Stat()
	if o.Trace != nil || os.SameFile(named, stdout) || os.SameFile(named, stderr) {
		return errors.New("a mount in the background has no terminal to trace to; give trace= a file, or add --foreground")
	}
	return nil
}

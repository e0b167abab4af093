package main

import (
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

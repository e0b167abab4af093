package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/demo"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/fileops"
	"github.com/nfsrdma/nfsrdma/reg"
)

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo [PATH]",
		Short: "Copy PATH or generated data to an embedded server and back, verify, and show what moved how",
		Args:  operands(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.options.Proto == nfsrdma.TCP {
				return errors.New("demo shows RDMA chunks, and proto=tcp has none; leave it out")
			}
			if name := a.options.DeviceName; name != "" && name != "auto" && name != "soft" {
				return fmt.Errorf("the embedded server runs on device=soft, which device=%s cannot reach", name)
			}
			return a.demo(cmd.Context(), strings.Join(args, ""))
		},
	}
}

func (a *app) demo(ctx context.Context, path string) error {
	d, err := demo.New(ctx, path, demo.MaxBytes())
	if err != nil {
		return err
	}
	results, err := a.roundTrips(ctx, d)
	if closeErr := d.Close(); err != nil || closeErr != nil {
		return cmp.Or(err, closeErr)
	}
	files, bytes := d.Size()
	a.printLine("Copied %d file(s), %v, to an embedded server and back, over iWARP on loopback.",
		files, display.Size(bytes))
	a.printLine("")
	a.printDemoTable(results)
	a.printLine("")
	a.printDemoExamples(results)
	a.printLine("All bytes are identical.")
	return nil
}

func (a *app) roundTrips(ctx context.Context, d *demo.Demo) ([]demo.Result, error) {
	modes := []reg.Mode{reg.FRMR, reg.Register}
	if a.options.MemReg != reg.Auto {
		modes = []reg.Mode{a.options.MemReg}
	}
	c := fileops.Copier{OnStart: a.progress.Start, OnBytes: a.progress.Add}
	defer a.progress.End()
	var results []demo.Result
	for _, mode := range modes {
		options := a.options
		options.MemReg, options.DeviceName = mode, "soft"
		result, err := d.RoundTrip(ctx, c, options)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

// demoRows returns the title and the value of each row in the table's column for r.
func demoRows(r demo.Result) [][2]string {
	count := func(n uint64) string { return strconv.FormatUint(n, 10) }
	return [][2]string{
		{"Mode", r.Mode.String()},
		{"NFS version", string(r.Version)},
		{"Calls", count(r.Calls)},
		{"Inline calls", count(r.InlineCalls)},
		{"Read chunks", count(r.ReadChunks)},
		{"Write chunks", count(r.WriteChunks)},
		{"Reply chunks", count(r.ReplyChunks)},
		{"Registrations", count(r.Registrations)},
		{"Local invalidations", count(r.LocalInvalidations)},
		{"Remote invalidations", count(r.RemoteInvalidations)},
		{"Placed directly", display.Size(r.DirectBytes).String()},
		{"Copied", display.Size(r.CopiedBytes).String()},
		{"Time to the server", r.Out.Round(time.Millisecond).String()},
		{"Time back", r.Back.Round(time.Millisecond).String()},
	}
}

// demoLessons say how each mode makes a key valid and invalid, in the words of the trace.
var demoLessons = map[reg.Mode]string{
	reg.FRMR:     "a work request makes each key valid; the reply invalidates a lone key (remote), or else requests do (local)",
	reg.Register: "a blocking verb makes each key valid, and another takes it back after the reply (deregistered)",
}

func (a *app) printDemoExamples(results []demo.Result) {
	if len(results[0].Examples) == 0 {
		return
	}
	a.printLine("Some of the calls, with each segment as KEY:LENGTH[/WRITTEN]:INVALIDATION. -o trace=- shows them all.")
	for _, result := range results {
		a.printLine("")
		a.printLine("%v: %s", result.Mode, demoLessons[result.Mode])
		for _, example := range result.Examples {
			a.printLine("  %s", example)
		}
	}
	a.printLine("")
}

func (a *app) printDemoTable(results []demo.Result) {
	for i, row := range demoRows(results[0]) {
		var cells strings.Builder
		for _, result := range results {
			fmt.Fprintf(&cells, "%12s", demoRows(result)[i][1])
		}
		a.printLine("%-20s%s", row[0], cells.String())
	}
}

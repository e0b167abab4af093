package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/internal/workload"
	"github.com/nfsrdma/nfsrdma/nfs"
)

const (
	maxBenchDepth = 10000
	// benchCleanup is the time allowed for removing the temporary file, which is done even after a signal.
	benchCleanup = 5 * time.Second
)

type benchFlags struct {
	names       []string
	size, block display.Size
	depth       int
	duration    time.Duration
}

func (a *app) benchCommand() *cobra.Command {
	f := benchFlags{size: 256 << 20}
	cmd := &cobra.Command{
		Use:   "bench SERVER:/PATH",
		Short: "Measure throughput and latency on a temporary file in a directory",
		Args:  operands(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			works, err := f.works()
			if err != nil {
				return usageError(cmd, err)
			}
			client, err := nfsrdma.Mount(cmd.Context(), args[0], a.options)
			if err != nil {
				return err
			}
			if err = cmp.Or(a.bench(cmd.Context(), client, works, &f), client.Close()); err != nil {
				return cannot("measure", args[0], err)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&f.names, "work", nil, "the `kinds` of work: write, read, upload, download, randread, getattr (default all)")
	flags.Var(&f.size, "size", "the size of the file")
	flags.Var(&f.block, "block", "the bytes in each READ or WRITE, in place of 1M, or 4K for randread")
	flags.Lookup("block").DefValue = "" // Unset is not a size of "0 B".
	flags.IntVar(&f.depth, "depth", 0, "the calls in flight, in place of each work's own number")
	flags.DurationVar(&f.duration, "time", 2*time.Second, "how long each work runs; upload and download copy the file once")
	a.addJSONFlag(cmd)
	return cmd
}

func (f *benchFlags) works() (works []workload.Work, err error) {
	if f.depth < 0 || f.depth > maxBenchDepth || f.duration <= 0 {
		return nil, fmt.Errorf("--depth must be from 1 to %d, and --time positive", maxBenchDepth)
	}
	if len(f.names) == 0 {
		works = workload.Standard()
	}
	for _, name := range f.names {
		named, err := workload.Named(name)
		if err != nil {
			return nil, err
		}
		works = append(works, named...)
	}
	for i := range works {
		w := &works[i]
		if w.Block > 0 {
			w.Block = cmp.Or(int(f.block), w.Block)
		}
		if w.Kind != workload.Upload && w.Kind != workload.Download {
			w.Depth = cmp.Or(f.depth, w.Depth)
		}
	}
	return slices.Compact(works), nil
}

func (a *app) bench(ctx context.Context, client *nfs.Client, works []workload.Work, f *benchFlags) (err error) {
	for _, w := range works {
		if err := w.On(client).Check(int64(f.size)); err != nil {
			return fmt.Errorf("--size is too small for %s: %w", w.Kind, err)
		}
	}
	name := ".nfsrdma-bench-" + rand.Text()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), benchCleanup)
		defer cancel()
		if left := client.Remove(ctx, name); left != nil && !errors.Is(left, fs.ErrNotExist) && !errors.Is(left, fs.ErrPermission) {
			a.say("%s may be left on the server: %v", name, left)
		}
	}()
	file, err := workload.Create(ctx, client, name, int64(f.size))
	if err != nil {
		return err
	}
	if !a.json {
		a.printLine(benchRow, "Work", "Block", "In flight", "MB/s", "Calls/s", "µs/call", "CPU s/GiB")
	}
	var results []workload.Result
	for _, w := range works {
		result, err := file.Run(ctx, w, f.duration)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if results = append(results, result); !a.json {
			a.printResult(result)
		}
	}
	if a.json {
		return a.printJSON(results)
	}
	return nil
}

const benchRow = "%-9s %8s %9s %8s %9s %8s %9s"

func (a *app) printResult(r workload.Result) {
	block, depth, rate, calls, latency, cpu := "-", "-", "-", "-", "-", "-"
	if r.Block > 0 {
		block = display.Size(r.Block).String()
	}
	if r.Calls > 0 {
		depth, calls = strconv.Itoa(r.Depth), fmt.Sprintf("%.0f", float64(r.Calls)/r.Seconds)
		latency = fmt.Sprintf("%.1f", r.Seconds*1e6*float64(r.Depth)/float64(r.Calls))
	}
	if r.Bytes > 0 {
		rate, cpu = fmt.Sprintf("%.1f", float64(r.Bytes)/1e6/r.Seconds), fmt.Sprintf("%.2f", r.CPUSeconds*(1<<30)/float64(r.Bytes))
	}
	a.printLine(benchRow, r.Kind, block, depth, rate, calls, latency, cpu)
}

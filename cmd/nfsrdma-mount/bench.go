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
	// maxSmallFile bounds --block for the small files, each of which is held in memory whole.
	maxSmallFile = 1 << 20
	// benchCleanup is the time allowed for removing the temporary files, which is done even after a signal. Each
	// small file adds smallFileCleanup to it.
	benchCleanup     = 5 * time.Second
	smallFileCleanup = 10 * time.Millisecond
	maxBenchFiles    = 1_000_000
)

type benchFlags struct {
	names        []string
	size, block  display.Size
	depth, files int
	duration     time.Duration
}

func (a *app) benchCommand() *cobra.Command {
	f := benchFlags{size: 256 << 20}
	cmd := &cobra.Command{
		Use:   "bench SERVER:/PATH",
		Short: "Measure throughput and latency on temporary files in a directory",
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
	flags.StringSliceVar(&f.names, "work", nil, "the `kinds` of work: "+workload.Kinds+" (default all)")
	flags.Var(&f.size, "size", "the size of the file")
	flags.Var(&f.block, "block", "the bytes in each small file (4K), READ or WRITE, in place of 1M, or 4K for randread")
	flags.Lookup("block").DefValue = "" // Unset is not a size of "0 B".
	flags.IntVar(&f.depth, "depth", 0, "the calls in flight, in place of each work's own number")
	flags.IntVar(&f.files, "files", 1000, "the number of small files for create, stat, readfile and remove")
	flags.DurationVar(&f.duration, "time", 2*time.Second,
		"how long each work runs; upload, download and the works on small files run once")
	a.addJSONFlag(cmd)
	return cmd
}

func (f *benchFlags) works() (works []workload.Work, err error) {
	if f.depth < 0 || f.depth > maxBenchDepth || f.duration <= 0 {
		return nil, fmt.Errorf("--depth must be from 1 to %d, and --time positive", maxBenchDepth)
	}
	if f.files < 1 || f.files > maxBenchFiles {
		return nil, fmt.Errorf("--files must be from 1 to %d", maxBenchFiles)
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
		if w.Kind.OnSmallFiles() {
			w.Block = min(w.Block, maxSmallFile)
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
	var file *workload.File
	if slices.ContainsFunc(works, func(w workload.Work) bool { return !w.Kind.OnSmallFiles() }) {
		defer a.removeTemporary(ctx, client.Remove, name, benchCleanup)
		if file, err = workload.Create(ctx, client, name, int64(f.size)); err != nil {
			return err
		}
	}
	var small *workload.SmallFiles
	if slices.ContainsFunc(works, func(w workload.Work) bool { return w.Kind.OnSmallFiles() }) {
		defer a.removeTemporary(ctx, client.RemoveAll, name+".d", benchCleanup+time.Duration(f.files)*smallFileCleanup)
		if small, err = workload.CreateDir(ctx, client, name+".d", f.files); err != nil {
			return err
		}
	}
	return a.runWorks(ctx, works, func(w workload.Work) (workload.Result, error) {
		if w.Kind.OnSmallFiles() {
			return small.Run(ctx, w)
		}
		return file.Run(ctx, w, f.duration)
	})
}

func (a *app) removeTemporary(
	ctx context.Context, remove func(context.Context, string) error, name string, limit time.Duration,
) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	if err := remove(ctx, name); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		a.say("%s may be left on the server: %v", name, err)
	}
}

func (a *app) runWorks(
	ctx context.Context, works []workload.Work, run func(workload.Work) (workload.Result, error),
) error {
	if !a.json {
		a.printLine(benchRow, "Work", "Block", "In flight", "MB/s", "Calls/s", "µs/call", "CPU s/GiB")
	}
	var results []workload.Result
	for _, w := range works {
		result, err := run(w)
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

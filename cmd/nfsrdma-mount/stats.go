package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/internal/metrics"
)

const statsHelp = `Shows what the mount on DIR is doing and has done, to its owner or root: whether
its server answers, the calls in flight, the options in force, and the times of
each procedure. With no DIR it lists the mounts.

With INTERVAL, such as 2, 0.5 or 500ms, it prints rates: first those since the
mount was made, and then those of each interval, COUNT times or until stopped.`

func (a *app) statsCommand() *cobra.Command {
	var asMetrics bool
	cmd := &cobra.Command{
		Use:   "stats [DIR [INTERVAL [COUNT]]]",
		Short: "Show what a mount is doing, or list the mounts", Long: statsHelp,
		Args: operands(0, 3), ValidArgsFunction: completeDirectoryAt(0),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case asMetrics && a.json:
				return usageError(cmd, errors.New("--prometheus cannot go with --json"))
			case asMetrics && len(args) > 1:
				return usageError(cmd, errors.New("--prometheus takes no INTERVAL, since Prometheus works out rates itself"))
			case len(args) == 0:
				return a.showAllMounts(cmd.Context(), asMetrics)
			}
			mounts, _ := readMounts() // Without the table, the kernel finds the directory.
			dir, err := locateMount(args[0], mounts)
			if err != nil {
				return err
			}
			if len(args) == 1 {
				return a.showMount(cmd.Context(), dir, asMetrics)
			}
			interval, count, err := parseSchedule(args[1:])
			if err != nil {
				return usageError(cmd, err)
			}
			return a.watchMount(cmd.Context(), dir, interval, count)
		},
	}
	a.addJSONFlag(cmd)
	cmd.Flags().BoolVar(&asMetrics, "prometheus", false, "print metrics in the text format of Prometheus")
	return cmd
}

// showMount probes the server only for a person. Programs ask often, and must not change what they measure.
func (a *app) showMount(ctx context.Context, dir string, asMetrics bool) error {
	status := askMount(ctx, mountEntry{dir: dir}, !asMetrics && !a.json)
	switch {
	case status.err != nil:
		return status.err
	case asMetrics:
		status.source, status.dir = status.report.Source, status.report.Dir
		return a.printMetrics([]mountStatus{status})
	case a.json:
		return a.printJSON(status.report)
	}
	a.printReport(status.report)
	return nil
}

// A listedMount is an element of the JSON list of mounts. It has either an Error or the rest of a report.
type listedMount struct {
	Source string `json:"source"`
	Dir    string `json:"dir"`
	Error  string `json:"error,omitempty"`
	*mountReport
}

// showAllMounts does not fail for a mount that gives no report, such as another user's. It says that in the list.
func (a *app) showAllMounts(ctx context.Context, asMetrics bool) error {
	statuses, err := askAllMounts(ctx, !asMetrics && !a.json)
	switch {
	case err != nil:
		return err
	case asMetrics:
		return a.printMetrics(statuses)
	case !a.json:
		a.printMounts(statuses)
		return nil
	}
	list := make([]listedMount, len(statuses))
	for i, s := range statuses {
		if list[i] = (listedMount{Source: s.source, Dir: s.dir, mountReport: s.report}); s.err != nil {
			list[i].Error, list[i].mountReport = s.err.Error(), nil
		}
	}
	return a.printJSON(list)
}

func (a *app) printMetrics(statuses []mountStatus) error {
	registry := prometheus.NewRegistry()
	for _, s := range statuses {
		up := prometheus.NewGauge(prometheus.GaugeOpts{Name: "nfsrdma_up", Help: "Whether the mount's process gave its statistics."})
		mount := prometheus.WrapRegistererWith(prometheus.Labels{"dir": display.Escape(s.dir), "source": display.Escape(s.source)}, registry)
		err := mount.Register(up)
		if err == nil && s.err == nil {
			up.Set(1)
			err = mount.Register(metrics.Collector(func() metrics.Snapshot { return s.report.Snapshot }))
		}
		if err != nil {
			a.report(fmt.Errorf("%s: %w", s.dir, err))
		}
	}
	families, err := registry.Gather()
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(a.stdout, family); err != nil {
			return err
		}
	}
	return err
}

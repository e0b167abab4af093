package main

import (
	"fmt"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func each(results []workload.Result, value func(workload.Result) float64) (values []float64) {
	for _, r := range results {
		values = append(values, value(r))
	}
	return values
}

// small reports whether a result's calls are so small that it is shown in calls rather than in bytes.
func small(r workload.Result) bool { return r.Bytes <= r.Calls*4*kib }

func rate(r workload.Result) float64 {
	if small(r) {
		return float64(r.Calls) / r.Seconds
	}
	return float64(r.Bytes) / 1e6 / r.Seconds
}

// cost returns the processor time: microseconds for each small call, or else seconds for each GiB.
func cost(r workload.Result) float64 {
	if small(r) {
		return r.CPUSeconds * 1e6 / float64(r.Calls)
	}
	return r.CPUSeconds * gib / float64(r.Bytes)
}

// allocations returns the allocations for each call, or for each MiB of a copy.
func allocations(r workload.Result) float64 {
	if r.Calls == 0 {
		return float64(r.Allocations) * mib / float64(r.Bytes)
	}
	return float64(r.Allocations) / float64(r.Calls)
}

// report prints a table, and returns the ratios that have a goal.
func (c comparison) report(results [][]workload.Result) (bars []bar) {
	const row = "  %-26s %10s %7s %7s %6s %12s %12s\n"
	unit, costUnit, allocationUnit := "MB/s", "CPU s/GiB", "allocs/call"
	if first := results[0][0]; small(first) {
		unit, costUnit = "calls/s", "CPU µs/call"
	} else if first.Calls == 0 {
		allocationUnit = "allocs/MiB"
	}
	fmt.Printf("\n%s\n"+row, c.title, "", unit, "spread", "ratio", "goal", costUnit, allocationUnit)
	ours := median(each(results[0], rate))
	for i, one := range c.contenders {
		rates := each(results[i], rate)
		typical := median(rates)
		spread := (slices.Max(rates) - slices.Min(rates)) / 2 / typical
		fmt.Printf(row, one.name, fmt.Sprintf("%.1f", typical), fmt.Sprintf("±%.0f%%", 100*spread),
			figure(ours/typical, i > 0), figure(one.goal, one.goal > 0),
			figure(median(each(results[i], cost)), results[i][0].CPUSeconds > 0),
			figure(median(each(results[i], allocations)), results[i][0].Allocations > 0))
		if one.goal > 0 {
			bars = append(bars, bar{label: c.title + " / " + one.name, ratio: ours / typical, goal: one.goal})
		}
	}
	return bars
}

func figure(value float64, known bool) string {
	if !known {
		return "-"
	}
	return fmt.Sprintf("%.2f", value)
}

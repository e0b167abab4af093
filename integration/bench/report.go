package main

import (
	"fmt"
	"html"
	"math"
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

// A gauge is a quantity of which less is better. Its ratio is the peer's over ours, so that above 1 is always better.
type gauge struct {
	unit  string
	value func(workload.Result) float64
}

var (
	elapsed    = &gauge{"ms", func(r workload.Result) float64 { return r.Seconds * 1000 }}
	callCount  = &gauge{"calls", func(r workload.Result) float64 { return float64(r.Calls) }}
	resident   = &gauge{"MB", func(r workload.Result) float64 { return float64(r.Bytes) / 1e6 }}
	cpuPerCall = &gauge{"CPU µs", cost}
	cpuPerGiB  = &gauge{"CPU ms/GiB", func(r workload.Result) float64 { return cost(r) * 1000 }}
)

// report prints a table, and returns the ratios that have a goal.
func (c comparison) report(results [][]workload.Result) (bars []bar) {
	const row = "  %-26s %10s %7s %7s %6s %12s %12s\n"
	unit, costUnit, allocationUnit := "MB/s", "CPU s/GiB", "allocs/call"
	if first := results[0][0]; small(first) {
		unit, costUnit = "calls/s", "CPU µs/call"
	} else if first.Calls == 0 {
		allocationUnit = "allocs/MiB"
	}
	value := rate
	if c.gauge != nil {
		unit, value = c.gauge.unit, c.gauge.value
		costUnit, allocationUnit = "", ""
	}
	fmt.Printf("\n%s\n"+row, c.title, "", unit, "spread", "ratio", "goal", costUnit, allocationUnit)
	ours := median(each(results[0], value))
	for i, one := range c.contenders {
		values := each(results[i], value)
		typical := median(values)
		spread := (slices.Max(values) - slices.Min(values)) / 2 / typical
		ratio := ours / typical
		if c.gauge != nil {
			ratio = typical / ours
		}
		fmt.Printf(row, one.name, fmt.Sprintf("%.1f", typical), fmt.Sprintf("±%.0f%%", 100*spread),
			figure(ratio, i > 0), figure(one.goal, one.goal > 0),
			figure(median(each(results[i], cost)), c.gauge == nil && results[i][0].CPUSeconds > 0),
			figure(median(each(results[i], allocations)), c.gauge == nil && results[i][0].Allocations > 0))
		if one.goal > 0 {
			bars = append(bars, bar{label: c.title + " / " + one.name, ratio: ratio, goal: one.goal})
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

// A bar is the ratio by which nfsrdma is better than a peer, and the goal for that ratio.
type bar struct {
	label       string
	ratio, goal float64
}

// drawChart draws the bars from a ratio of 1, on a scale that doubles from 1/4 to 16.
func drawChart(bars []bar) []byte {
	const left, perDoubling, top, pitch = 520, 70, 56, 24
	x := func(ratio float64) float64 { return left + perDoubling*(2+math.Log2(min(max(ratio, 0.25), 16))) }
	bottom := top + pitch*len(bars)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="20" font-size="14" font-weight="bold">How many times better nfsrdma does than each peer, on software RDMA. A tick marks the goal.</text>
`, bottom+10)
	for ratio := 0.25; ratio <= 16; ratio *= 2 {
		svg = fmt.Appendf(svg, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%g×</text>`+"\n",
			x(ratio), top-6, bottom, top-12, ratio)
	}
	for i, b := range bars {
		y, colour := top+pitch*i, "#2b7bba"
		if b.ratio < b.goal {
			colour = "#d9822b"
		}
		from, to := min(x(1), x(b.ratio)), max(x(1), x(b.ratio))
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-10, y+13, html.EscapeString(b.label))
		svg = fmt.Appendf(svg, `<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`, from, y+2, max(to-from, 1), colour)
		svg = fmt.Appendf(svg, `<path d="M%.1f %dv18" stroke="black" stroke-width="2"/>`, x(b.goal), y)
		svg = fmt.Appendf(svg, `<text x="%.1f" y="%d">%.2f×</text>`+"\n", max(to, x(b.goal))+6, y+13, b.ratio)
	}
	return append(svg, "</svg>\n"...)
}

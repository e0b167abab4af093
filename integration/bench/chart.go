package main

import (
	"fmt"
	"html"
	"math"
)

// A bar is the ratio of nfsrdma's rate to a peer's, and the goal for that ratio.
type bar struct {
	label       string
	ratio, goal float64
}

// drawChart draws the bars from a ratio of 1, on a scale that doubles from 1/4 to 16.
func drawChart(bars []bar) []byte {
	const left, perDoubling, top, pitch = 440, 70, 56, 24
	x := func(ratio float64) float64 { return left + perDoubling*(2+math.Log2(min(max(ratio, 0.25), 16))) }
	bottom := top + pitch*len(bars)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="920" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="20" font-size="14" font-weight="bold">nfsrdma's rate over each peer's, on software RDMA. A tick marks the goal.</text>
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

//go:build linux

package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// An image cannot know the theme of the page around it, so each colour has contrast on white and on black.
const inkColour, aboveColour, belowColour = "#737d88", "#2f81f7", "#d9700a"

// chart draws the known ratios in CPU as SVG, on a scale of doublings. With none, it returns nothing.
func chart(all []line) string {
	const width, labels, plot, top, pitch = 860.0, 390.0, 410.0, 60, 20
	lines := slices.DeleteFunc(ranked(all), func(l line) bool { return l.cpuRatio() == 0 })
	if len(lines) == 0 {
		return ""
	}
	lowest := min(0, math.Floor(math.Log2(lines[0].cpuRatio())))
	highest := max(2, math.Ceil(math.Log2(lines[len(lines)-1].cpuRatio())))
	x := func(ratio float64) float64 { return labels + plot*(math.Log2(ratio)-lowest)/(highest-lowest) }
	bottom := top + pitch*len(lines)

	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%d" viewBox="0 0 %[1]g %[2]d" role="img" font-family="sans-serif" font-size="13" fill="%s">`+"\n",
		width, bottom+10, inkColour)
	title := fmt.Sprintf("RocketMQ's server CPU for a message, as a multiple of Apogee's. The goal is at least %dx.", leastRatio)
	fmt.Fprintf(&b, `<title>%s</title>`+"\n"+`<text x="%g" y="20" text-anchor="middle" font-weight="bold">%[1]s</text>`+"\n", title, width/2)
	for power := lowest; power <= highest; power++ {
		ratio, style := math.Exp2(power), `stroke-opacity="0.3"`
		if ratio == leastRatio {
			style = `stroke-dasharray="4 3"`
		}
		fmt.Fprintf(&b, `<path d="M%.1f %dV%d" stroke="%s" %s/><text x="%.1[1]f" y="%[6]d" text-anchor="middle">%gx</text>`+"\n",
			x(ratio), top-6, bottom, inkColour, style, top-12, ratio)
	}
	for i, l := range lines {
		ratio, y, colour := l.cpuRatio(), top+pitch*i, aboveColour
		if ratio < leastRatio {
			colour = belowColour
		}
		from, to := x(min(1, ratio)), x(max(1, ratio))
		fmt.Fprintf(&b, `<text x="%g" y="%d" text-anchor="end">%s</text>`, labels-10, y+12, html.EscapeString(l.title))
		fmt.Fprintf(&b, `<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`, from, y, to-from, colour)
		fmt.Fprintf(&b, `<text x="%.1f" y="%d">%s</text>`+"\n", to+6, y+12, times(ratio))
	}
	return b.String() + "</svg>\n"
}

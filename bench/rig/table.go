//go:build linux

package rig

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Absent fills a cell that has no figure.
const Absent = "–"

// TableHead starts a Markdown table.
func TableHead(titles ...string) string {
	return "\n" + TableRow(titles...) + strings.Repeat("|---", len(titles)) + "|\n"
}

// TableRow is one line of a Markdown table.
func TableRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// Verdict is the cell that says whether a goal is met.
func Verdict(met, known bool) string {
	switch {
	case !known:
		return Absent
	case met:
		return "yes"
	default:
		return "**no**"
	}
}

// ScaleWarning is the paragraph that goes under the table of a shrunken run.
func (c *Config) ScaleWarning() string {
	if c.scale == 1 {
		return ""
	}
	return fmt.Sprintf("\n**Fixed counts were scaled by %g, so these figures do not test the goals.**\n", c.scale)
}

// Median needs at least one sample.
func Median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Thousands rounds to a whole number and groups its digits.
func Thousands(value float64) string {
	digits := strconv.FormatFloat(value, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

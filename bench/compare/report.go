//go:build linux

package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/apogee/apogee/bench/rig"
)

const absent = rig.Absent

// A line is a goal with its figures, of which any may be missing.
type line struct {
	goal
	row string
	all *figures
}

func (f *figures) lines(rows []row) (lines []line) {
	for _, r := range rows {
		for _, g := range r.goals {
			lines = append(lines, line{g, r.name, f})
		}
	}
	return lines
}

func (l line) get(s side, m metric) float64 { return l.all.get(key{s, l.row, l.part, m}) }

// cpuRatio is 0 if it is not known.
func (l line) cpuRatio() float64 {
	ratio, _, _ := cost("").judge(l.get(l.peer.rival(), serverCPU), l.get(l.peer, serverCPU))
	return ratio
}

// ranked returns the lines that compare costs with RocketMQ's, worst first and unknown last.
func ranked(lines []line) []line {
	lines = slices.DeleteFunc(slices.Clone(lines), func(l line) bool { return !l.isCost() || l.peer.product != rocketMQProduct })
	slices.SortStableFunc(lines, func(a, b line) int {
		return cmp.Compare(cmp.Or(a.cpuRatio(), math.Inf(1)), cmp.Or(b.cpuRatio(), math.Inf(1)))
	})
	return lines
}

// report returns the figures as Markdown.
func report(c *config, all *figures, hardware string) string {
	var b strings.Builder
	table := func(lines []line, titles ...string) {
		if len(lines) > 0 {
			b.WriteString(rig.TableHead(append([]string{"Row", "Load", "Apogee, fsync on"}, titles...)...))
		}
		for _, l := range lines {
			b.WriteString(rig.TableRow(l.cells()...))
		}
	}
	lines := all.lines(c.rows)
	costTitles := []string{"Ratio in CPU", "Goal", "Met", "Client's core, Apogee / peer", "Bare limits"}
	table(ranked(lines), append([]string{"RocketMQ"}, costTitles...)...)
	table(slices.DeleteFunc(slices.Clone(lines), line.isCost), "RocketMQ", "Ratio", "Goal", "Met")
	table(slices.DeleteFunc(lines, func(l line) bool { return !l.isCost() || l.peer.product == rocketMQProduct }), append([]string{"For context"}, costTitles...)...)
	fmt.Fprintf(&b, "\nIn brackets is the server's CPU time for each message. A ratio above 1 favours Apogee. "+
		"Bodies are 1 KiB and the peer's fsync is off, unless stated. "+
		"Windows: %d of %v, of which the median is shown. The server has one core and the client another.\n\nMachine: %s.\n",
		c.Windows, c.Window, hardware)
	b.WriteString(c.ScaleWarning())
	if len(all.notes) > 0 {
		fmt.Fprintf(&b, "\n- %s\n", strings.Join(all.notes, "\n- "))
	}
	return b.String()
}

func (l line) cells() []string {
	ours := l.peer.rival()
	ratio, met, known := l.judge(l.get(ours, l.metric), l.get(l.peer, l.metric))
	target := absent
	if l.ratio > 0 {
		target = fmt.Sprintf("%gx in %s", l.ratio, l.metric)
	} else if l.limit > 0 {
		target = "at most " + amount(l.metric, l.limit)
	}
	cells := []string{"`" + l.row + "`", l.title, l.figure(ours), l.figure(l.peer)}
	if !l.isCost() {
		return append(cells, times(ratio), target, rig.Verdict(met, known))
	}
	if l.metric == rate && known {
		target += " (" + times(ratio) + ")"
	}
	if l.peer.product != rocketMQProduct {
		cells[3] = l.peer.product + ": " + cells[3]
	}
	return append(cells, times(l.cpuRatio()), target, rig.Verdict(met && l.cpuRatio() >= leastRatio, known),
		share(l.get(ours, clientCPU))+" / "+share(l.get(l.peer, clientCPU)), cmp.Or(l.all.limits[l.row], absent))
}

func (l line) figure(s side) string {
	switch value := l.get(s, l.metric); {
	case value == 0:
		return absent
	case l.metric == rate || l.metric == serverCPU:
		return traffic(l.get(s, rate), l.get(s, serverCPU))
	case l.metric == p99:
		return fmt.Sprintf("p99 %.2f ms of %s", value, rig.Thousands(l.get(s, messages)))
	default:
		return amount(l.metric, value)
	}
}

func traffic(perSecond, micros float64) string {
	return fmt.Sprintf("%s/s (%.2f µs)", rig.Thousands(perSecond), micros)
}

func amount(m metric, value float64) string {
	switch m {
	case idleMemory, peakMemory:
		return rig.Thousands(value) + " MB"
	case addedMemory:
		return rig.Thousands(value) + " MiB"
	case firstQuery:
		return fmt.Sprintf("%.2f ms", value)
	default:
		return rig.Thousands(value) + " ms"
	}
}

func times(ratio float64) string {
	if ratio == 0 {
		return absent
	}
	return fmt.Sprintf("%.2fx", ratio)
}

func share(cores float64) string {
	if cores == 0 {
		return absent
	}
	return fmt.Sprintf("%.0f%%", 100*cores)
}

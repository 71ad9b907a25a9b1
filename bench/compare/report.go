//go:build linux

package main

import (
	"fmt"
	"strings"

	"github.com/apogee/apogee/bench/rig"
)

const absent = rig.Absent

// report returns the figures as Markdown. Any side may be missing.
func report(c *config, all map[side]*figures, hardware string) string {
	var b strings.Builder
	b.WriteString(rig.TableHead("Load", "Apogee, fsync on", "RocketMQ", "Ratio", "Goal", "Met", "Generator's core, Apogee / RocketMQ"))
	for _, r := range c.rows {
		for _, g := range r.goals {
			b.WriteString(rig.TableRow(line(r, g, all[r.ourSide()], all[g.peer])...))
		}
	}
	fmt.Fprintf(&b, "\nIn brackets is the server's CPU time for each message. A ratio above 1 favours Apogee. "+
		"Windows: %d of %v, of which the median is shown. The server has one core and the generator another.\n\nMachine: %s.\n",
		c.Windows, c.Window, hardware)
	b.WriteString(c.ScaleWarning())
	for _, s := range sides {
		if all[s] != nil && len(all[s].notes) > 0 {
			fmt.Fprintf(&b, "\n- %s\n", strings.Join(all[s].notes, "\n- "))
		}
	}
	return b.String()
}

func line(r row, g goal, ours, theirs *figures) []string {
	peer, ratioText, generator := cell(r, g.metric, theirs), absent, absent
	if r.load != "" {
		generator = share(ours.get(r.name, generatorCPU)) + " / " + share(theirs.get(r.name, generatorCPU))
		if peer != absent {
			peer += strings.TrimPrefix(string(g.peer), "RocketMQ")
		}
	}
	ratio, met, known := g.judge(ours.get(r.name, g.metric), theirs.get(r.name, g.metric))
	if ratio > 0 {
		ratioText = fmt.Sprintf("%.2fx", ratio)
	}
	target := absent
	if g.ratio > 0 {
		target = fmt.Sprintf("%gx in %s", g.ratio, g.metric)
	} else if g.limit > 0 {
		target = "at most " + amount(g.metric, g.limit)
	}
	return []string{g.title, cell(r, g.metric, ours), peer, ratioText, target, rig.Verdict(met, known), generator}
}

func cell(r row, m metric, f *figures) string {
	value := f.get(r.name, m)
	if value == 0 {
		return absent
	}
	traffic := fmt.Sprintf("%s/s (%.2f µs)", rig.Thousands(f.get(r.name, rate)), f.get(r.name, serverCPU))
	switch {
	case m == rate || m == serverCPU:
		return traffic
	case m == p99 && r.sized:
		return fmt.Sprintf("p99 %.2f ms of %s", value, rig.Thousands(f.get(r.name, messages)))
	case m == p99:
		return fmt.Sprintf("p99 %.2f ms at %s", value, traffic)
	default:
		return amount(m, value)
	}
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

func share(cores float64) string {
	if cores == 0 {
		return absent
	}
	return fmt.Sprintf("%.0f%%", 100*cores)
}

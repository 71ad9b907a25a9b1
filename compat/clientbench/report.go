//go:build linux

package main

import (
	"fmt"
	"slices"

	"github.com/apogee/apogee/bench/rig"
)

type window struct{ micros, rate float64 }

// figures are one client's in one row.
type figures struct {
	row, client string
	windows     []window
	cold        bool // its cost was still falling
}

var titles = map[string]string{
	asyncRow: "Sending, 1,024 in flight", syncRow: "Sending, 64 callers that wait", consumeRow: "Consuming a backlog",
	ours: "Apogee's", stockGo: "rocketmq-client-go", java: "Java 5.5.1", javaBatch: "Java 5.5.1, autoBatch",
}

var goals = map[string]float64{stockGo: 4, java: 2, javaBatch: 2}

func (f figures) medians() (micros, rate float64) {
	var costs, rates []float64
	for _, w := range f.windows {
		costs, rates = append(costs, w.micros), append(rates, w.rate)
	}
	return rig.Median(costs), rig.Median(rates)
}

func report(all []figures) string {
	table, notes := rig.TableHead("Load", "Client", "Messages a CPU second", "Messages a second", "Ours to it", "Goal", "Met"), ""
	for _, f := range all {
		micros, rate := f.medians()
		ratio, goal, verdict := rig.Absent, rig.Absent, rig.Absent
		if at := slices.IndexFunc(all, func(o figures) bool { return o.row == f.row && o.client == ours }); at >= 0 && f.client != ours {
			ourMicros, _ := all[at].medians()
			ratio, goal = fmt.Sprintf("%.2fx", micros/ourMicros), fmt.Sprint(goals[f.client], "x")
			verdict = rig.Verdict(micros >= goals[f.client]*ourMicros, !f.cold)
		}
		table += rig.TableRow(titles[f.row], titles[f.client], rig.Thousands(1e6/micros), rig.Thousands(rate), ratio, goal, verdict)
		if f.cold {
			notes += fmt.Sprintf("\n%s, %s: its cost was not yet level, so the goal is not judged. Raise --warm-up.\n", titles[f.client], f.row)
		}
	}
	return table + notes
}

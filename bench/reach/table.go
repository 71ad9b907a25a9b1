//go:build linux

package main

import (
	"cmp"
	"log"
	"slices"
	"strings"

	"github.com/apogee/apogee/bench/rig"
)

// A stage is a size at which figures are taken.
type stage int

const (
	tenth stage = iota
	full
)

var stages = []stage{tenth, full}

func (s stage) String() string { return [...]string{"A tenth", "Full size"}[s] }

// A table collects figures, in the order in which they first come.
type table struct {
	stage stage // where record puts them
	lines []*line
}

type line struct {
	title, goal, verdict string
	cells                [full + 1]string
}

// record enters a figure. An empty goal means that there is none.
func (t *table) record(title, figure, goal string, met bool) {
	log.Printf("%s: %s: %s", t.stage, title, figure)
	i := slices.IndexFunc(t.lines, func(l *line) bool { return l.title == title })
	if i < 0 {
		i, t.lines = len(t.lines), append(t.lines, &line{title: title})
	}
	t.lines[i].cells[t.stage], t.lines[i].goal = figure, cmp.Or(goal, t.lines[i].goal)
	t.lines[i].verdict = rig.Verdict(met, goal != "" && t.stage == full)
}

func (t *table) String() string {
	var b strings.Builder
	b.WriteString(rig.TableHead("Figure", tenth.String(), full.String(), "Goal", "Met"))
	for _, l := range t.lines {
		cells := []string{l.title, l.cells[tenth], l.cells[full], l.goal, l.verdict}
		for i, cell := range cells {
			if cell == "" {
				cells[i] = rig.Absent
			}
		}
		b.WriteString(rig.TableRow(cells...))
	}
	return b.String()
}

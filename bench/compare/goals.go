//go:build linux

package main

// leastRatio is the goal in CPU of every cell.
const leastRatio = 2

// A goal is a line of the report. It asks for a ratio to the peer, or sets a limit, or neither.
type goal struct {
	title  string
	part   string // of a row that times two things
	metric metric
	peer   side // zero if only Apogee is measured
	ratio  float64
	limit  float64
}

// cost is the usual goal: leastRatio times less CPU than RocketMQ.
func cost(title string) goal {
	return goal{title: title, metric: serverCPU, peer: rocketMQ, ratio: leastRatio}
}

func (g goal) of(part string) goal { g.part = part; return g }

func (g goal) against(peer side) goal { g.peer = peer; return g }

func (g goal) times(ratio float64, in metric) goal { g.ratio, g.metric = ratio, in; return g }

// isCost reports whether the line compares what a message costs.
func (g goal) isCost() bool { return g.ratio > 0 && (g.metric == rate || g.metric == serverCPU) }

// judge returns how many times better Apogee's figure is, and whether the goal is met. A figure
// of 0 was not measured; the ratio is then 0, and known is false if the goal needed it.
func (g goal) judge(ours, theirs float64) (ratio float64, met, known bool) {
	if ours > 0 && theirs > 0 {
		if ratio = theirs / ours; g.metric == rate {
			ratio = ours / theirs
		}
	}
	if g.limit > 0 {
		return ratio, ours > 0 && ours <= g.limit, ours > 0
	}
	known = ratio > 0 && g.ratio > 0
	return ratio, known && ratio >= g.ratio, known
}

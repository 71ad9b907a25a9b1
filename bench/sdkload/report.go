//go:build linux

package main

import (
	"fmt"
	"slices"

	"github.com/apogee/apogee/bench/rig"
)

const (
	cpuRatioGoal  = 4
	latenessLimit = 50  // ms
	leasesLimit   = 150 // MiB
)

type window struct{ rate, micros float64 }

// figures are one server's. What was not measured is empty.
type figures struct {
	send, consume []window
	lateness      []float64
	leasedMiB     float64
}

func report(ours, theirs *figures) string {
	late, memory := "at most "+fmt.Sprint(latenessLimit, " ms"), rig.Absent
	if ours.leasedMiB > 0 {
		memory = fmt.Sprintf("%.0f MiB", ours.leasedMiB)
	}
	return rig.TableHead("Load", "Apogee, fsync on", "RocketMQ and its proxy, fsync off", "Ratio", "Goal", "Met") +
		costRow("Send, 1 KiB", ours.send, theirs.send) +
		costRow("Receive and acknowledge", ours.consume, theirs.consume) +
		rig.TableRow("From a lease's end to a waiting receiver", latenessCell(ours.lateness), latenessCell(theirs.lateness), rig.Absent, late,
			rig.Verdict(!slices.ContainsFunc(ours.lateness, func(ms float64) bool { return ms > latenessLimit }), len(ours.lateness) > 0)) +
		rig.TableRow("Peak memory with a million leases", memory, rig.Absent, rig.Absent, fmt.Sprintf("under %d MiB", leasesLimit),
			rig.Verdict(ours.leasedMiB < leasesLimit, ours.leasedMiB > 0))
}

func costRow(title string, ours, theirs []window) string {
	ourCost, ourCell := cost(ours)
	theirCost, theirCell := cost(theirs)
	known, ratio := ourCost > 0 && theirCost > 0, rig.Absent
	if known {
		ratio = fmt.Sprintf("%.2fx", theirCost/ourCost)
	}
	return rig.TableRow(title, ourCell, theirCell, ratio, fmt.Sprint(cpuRatioGoal, "x in CPU"), rig.Verdict(theirCost >= cpuRatioGoal*ourCost, known))
}

func cost(windows []window) (micros float64, cell string) {
	if len(windows) == 0 {
		return 0, rig.Absent
	}
	var rates, costs []float64
	for _, w := range windows {
		rates, costs = append(rates, w.rate), append(costs, w.micros)
	}
	return rig.Median(costs), fmt.Sprintf("%.1f µs at %s/s", rig.Median(costs), rig.Thousands(rig.Median(rates)))
}

func latenessCell(samples []float64) string {
	if len(samples) == 0 {
		return rig.Absent
	}
	return fmt.Sprintf("%s ms; at worst %s of %d", rig.Thousands(rig.Median(samples)), rig.Thousands(slices.Max(samples)), len(samples))
}

package sim

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const (
	steps      = 150
	quickCuts  = 1000
	traceLines = 60
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	powerCuts = flag.Int("cuts", quick(quickCuts, quickCuts/5), "run seeds until there have been this many power cuts; 0 runs one seed and prints its trace")
)

// rareBranches must each be reached by any run of quickCuts or more, or the workload has broken.
var rareBranches = []string{
	"power cuts during append", "power cuts during roll", "power cuts during seal", "power cuts during checkpoint",
	"power cuts during recovery", "power cuts during shutdown", "kills", "failures of write", "failures of sync",
	"writes during a sync", "removals of index/", "removals of state/", "clock jumps", "stalls", "retries of a stored send",
	"timers fired", "recalls", "decisions repeated", "checks", "sends back to " + deadLetterTopic, "resets",
	"locks refused", "waits for a parent queue", "topic deletions",
	"messages trimmed", "power cuts during rewrite", "power cuts during deletion", "failures for lack of space",
	"messages popped again", "pops with no answer", "acknowledgements", "batches of acknowledgements", "leases changed", "stale handles",
	"dead letters of " + workers.String(), "dead letters of " + inTurn.String(), "messages popped behind another of their group",
	"resets of a group that pops", "messages trimmed after a group had popped them",
}

func TestSeeds(t *testing.T) {
	counts := map[string]int{}
	unreached := func() []string {
		return slices.DeleteFunc(slices.Clone(rareBranches), func(name string) bool { return counts[name] > 0 || *powerCuts < quickCuts })
	}
	for seed := *firstSeed; seed == *firstSeed || counts["power cuts"] < *powerCuts || len(unreached()) > 0; seed++ {
		if counts["power cuts"] > *powerCuts+5*quickCuts {
			t.Fatalf("the seeds never reached %q", unreached())
		}
		result := Run(t, Options{Seed: seed, Steps: steps})
		if *powerCuts == 0 {
			fmt.Println(strings.Join(result.Trace, "\n"))
		}
		if result.Err != nil {
			last := result.Trace[max(len(result.Trace)-traceLines, 0):]
			t.Fatalf("%s\n%v\nreplay it with: scripts/simulate --replay %d", strings.Join(last, "\n"), result.Err, seed)
		}
		for name, n := range result.Counts {
			counts[name] += n
		}
		counts["seeds"]++
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%9d %s", counts[name], name)
	}
}

func TestADiskThatStallsForASecondSlowsSendsAndFailsNone(t *testing.T) {
	const sends = 50
	result := play(t, Options{}, func(s *sim) {
		s.calm = true
		s.step(s.growTopic)
		s.step(func() {
			for range sends {
				s.sendPlain()
				s.advance(time.Second/sends, synctest.Wait)
			}
			if slices.ContainsFunc(s.flight, func(r *request) bool { return r.reply() != nil }) {
				t.Error("a send was answered while the disk stood still")
			}
		})
	})
	if c := result.Counts; result.Err != nil || c["operations succeeded"] != 1+sends || c["messages delivered"] != sends {
		t.Errorf("got %v and the counts %v, want %d sends answered and delivered", result.Err, c, sends)
	}
}

// Go's scheduler can still break a tie differently (see docs/simulator.md), so a seed has a few
// tries. Anything that depended on chance throughout would never give two equal traces.
func TestASeedReplays(t *testing.T) {
	const tries = 8
	var previous []string
	for seed := range uint64(3) {
		var traces [][]string
		for replayed := false; !replayed; {
			trace := Run(t, Options{Seed: seed, Steps: steps / 3}).Trace
			if slices.Equal(trace, previous) {
				t.Fatalf("seeds %d and %d gave the same trace", seed-1, seed)
			}
			replayed = slices.ContainsFunc(traces, func(earlier []string) bool { return slices.Equal(earlier, trace) })
			if traces = append(traces, trace); !replayed && len(traces) == tries {
				t.Fatalf("seed %d gave %d different traces", seed, tries)
			}
		}
		previous = traces[0]
	}
}

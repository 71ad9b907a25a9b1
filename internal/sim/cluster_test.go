package sim

import (
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

const (
	mishaps = 3
	// fullSeeds or more must reach every one of clusterBranches.
	fullSeeds = 1000
	// A seed gives the same faults each time, but not the same timing.
	replayTries = 100
)

var clusterSeeds = flag.Int("clusters", quick(150, 20), "how many seeds of clusters to run; 0 tries one until it fails, and prints its trace")

// quick chooses a default, since the race detector makes a seed ten times as slow.
func quick(usually, underRace int) int {
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return underRace
	}
	return usually
}

var clusterBranches = append(slices.Collect(maps.Values(milestones)),
	"runs of "+string(threeVoters), "runs of "+string(fiveVoters), "runs of "+string(mutualBackup), "runs of "+string(syncMaster),
	"runs of "+string(asyncMaster), "runs with no fault", "rolling restarts", "leaders killed", "three leaders killed in a row",
	"partitions: isolated", "partitions: from peers but not clients", "partitions: halved", "partitions: bridged", "partitions: one way",
	"spells of delay and resets", "leaders paused", "leaders' disks stalled", "power cuts on every node", "power cuts between pauses",
	"disks emptied", "disks put back to an older copy", "bits flipped", "ambushes", "changes of members amid faults", "majorities lost",
	"name servers restarted", "outages of all name servers", "late registrations", "promotions", "promotions of a voter", "abandoned messages checked",
	"power cuts during "+truncation, "power cuts during "+receiving, "power cuts during "+installing, "power cuts during "+rewinding,
	"power cuts during "+settingAside, "operations failed", "operations unknown", "retries", "sends that no slave had", "timers fired",
	"decisions", "sends back", "offsets checked", "locks granted", "locks refused", "topics created",
	"messages popped again", "messages popped by gRPC", "messages popped by a push consumer", "gRPC calls unknown",
	"acknowledgements", "leases changed", "stale handles",
	"dead letters of "+workers.String(), "dead letters of "+inTurn.String(), "messages popped behind another of their group",
	"pulls of a popped topic that retention has trimmed",
)

func TestClusterSeeds(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // a run makes much garbage and keeps little
	counts := map[string]int{}
	for i := range uint64(max(*clusterSeeds, 1)) {
		seed := *firstSeed + i
		// As a subtest, a seed is named by -v even if the product panics.
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			result := RunCluster(t, Options{Seed: seed, Steps: mishaps})
			for tries := 1; *clusterSeeds == 0 && result.Err == nil && tries < replayTries; tries++ {
				result = RunCluster(t, Options{Seed: seed, Steps: mishaps})
			}
			if *clusterSeeds == 0 && result.Err == nil {
				fmt.Println(strings.Join(result.Trace, "\n"))
			}
			if result.Err != nil { // the whole trace, since it may not come again
				t.Errorf("%s\n%v\nreplay it with: scripts/simulate --cluster --replay %d", strings.Join(result.Trace, "\n"), result.Err, seed)
			}
			for name, n := range result.Counts {
				counts[name] += n
			}
		})
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%9d %s", counts[name], name)
	}
	for _, name := range clusterBranches {
		if counts[name] == 0 && *clusterSeeds >= fullSeeds {
			t.Errorf("the seeds never reached %q", name)
		}
	}
}

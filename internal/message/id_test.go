package message

import (
	"fmt"
	"regexp"
	"sync"
	"testing"
	"time"
)

func TestUniqueIDLayout(t *testing.T) {
	now := time.Date(2027, time.April, 1, 1, 0, 0, 5e6, time.FixedZone("", 2*60*60)) // still March in UTC
	sinceMonth := (30*24+23)*time.Hour + 5*time.Millisecond
	want := regexp.MustCompile(fmt.Sprintf("^id=7F000001[89A-F][0-9A-F]{11}%08X0001$", sinceMonth.Milliseconds()))
	if got := NewUniqueIDs().Append([]byte("id="), now); !want.Match(got) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestUniqueIDsDifferWhileTheClockStandsStill(t *testing.T) {
	const each = 40_000 // two callers overflow the 16-bit counter
	shared, now := NewUniqueIDs(), time.Unix(1e9, 0)
	made := make([][]string, 3)
	var wg sync.WaitGroup
	for i, source := range []*UniqueIDs{shared, shared, NewUniqueIDs()} {
		wg.Go(func() {
			for range each {
				made[i] = append(made[i], string(source.Append(nil, now)))
			}
		})
	}
	wg.Wait()
	seen := map[string]bool{}
	for _, ids := range made {
		for _, id := range ids {
			seen[id] = true
		}
	}
	if len(seen) != len(made)*each {
		t.Errorf("got %d distinct ids of %d", len(seen), len(made)*each)
	}
}

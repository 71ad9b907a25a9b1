package pop

import "testing"

func TestStalledLanesLeaveLeasesForOtherGroups(t *testing.T) {
	s := new(Service)
	for range 1000 {
		s.entries.Add(int64(s.lookAhead(new(lane))))
	}
	if held := s.entries.Load(); held > MaxLeases*2/3 {
		t.Errorf("stalled lanes hold %d of %d leases", held, MaxLeases)
	}
	if s.lookAhead(new(lane)) == 0 {
		t.Error("a lane that is not stalled may read no further")
	}
}

package pull

import "github.com/apogee/apogee/internal/broker/topic"

// lagFiles is how many files of the log behind a consumer must be to count as lagging. At their
// usual size that is where the page cache stops having them.
const lagFiles = 8

// SuitsSlave reports whether a group's pull from an offset is better served by a slave: it would
// have the master read from its disk, and needs nothing that only a master can do.
func (s *Service) SuitsSlave(group string, t *topic.Topic, queue int, offset int64) bool {
	return s.Store.Age(t.Queue(queue), offset) >= lagFiles && !s.Members.InConflict(group) && !s.Offsets.Resetting(group, t, queue)
}

// Slave returns the broker id that should serve the pull after this one: 0, or the slave that
// choose gives for the group's preferred one.
func (p *Pull) Slave(next int64, choose func(preferred int64) int64) int64 {
	if !p.service.SuitsSlave(p.group, p.Topic, p.queue.Number(), next) {
		return 0
	}
	return choose(p.service.Groups.Settings(p.group).SlowBrokerID)
}

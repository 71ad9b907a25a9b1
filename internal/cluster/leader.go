package cluster

import (
	"github.com/apogee/apogee/internal/store"
)

// Leader returns this copy's broker if it leads the group, or else the leader's address, or neither.
func (c *Copy) Leader() (here Broker, address string) {
	s, t := c.store.Load(), c.tenure.Load()
	if s == nil || t == nil || c.exiled.Load() {
		return nil, ""
	}
	if t.term != 0 && !t.ended.Load() && s.Replica().Leased() {
		return t.Broker, ""
	}
	if status := s.Replica().Status(); status.Leader != 0 && status.Leader != status.ID {
		address = c.mesh.Address(status.Leader)
	}
	return nil, address
}

// Space returns how much room this copy has, unless its data is not open.
func (c *Copy) Space() (store.Space, bool) {
	if s := c.store.Load(); s != nil {
		return s.Space(), true
	}
	return store.Space{}, false
}

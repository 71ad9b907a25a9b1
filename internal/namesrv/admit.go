package namesrv

import "github.com/apogee/apogee/internal/refusal"

// admit decides on a registration from self, which is nil if the broker is new. The caller holds
// the registry's lock.
func (l *Link) admit(reg Registration, self *member) error {
	r := l.registry
	elsewhere := self != nil && self.lease.link != l
	switch {
	case r.closed:
		return refusal.Unavailable.Errorf("this name server is stopping; register with another, or when it is back")
	case reg.Step == Change && (self == nil || elsewhere):
		return refusal.NotFound.Errorf("%s at %s is not registered over this connection; register all of its topics", reg.Name, reg.Address)
	case reg.Step != Add && elsewhere && reg.Version.precedes(self.lease.version):
		return refusal.Forbidden.Errorf("%s at %s has a later registration over another connection; try again once that has ended", reg.Name, reg.Address)
	}
	rival := r.holder(reg.Broker)
	switch {
	case rival == nil || rival == self:
	case rival.lease == nil:
		return refusal.Forbidden.Errorf("%s with id %d is the broker inside this name server's process; choose another brokerName or brokerId", reg.Name, reg.ID)
	case rival.lease.version.State > reg.Version.State:
		return refusal.Forbidden.Errorf("%s with id %d is held by %s, which was elected later; rejoin as its slave", reg.Name, reg.ID, rival.Address)
	}
	// Id 0 is vacant between leaders, and then the other copies are the proof of a later election.
	if g := r.groups[reg.Name]; g != nil && reg.Step != Add && reg.ID == MasterID && (self == nil || self != rival) {
		for _, m := range g.members {
			if m != self && m.lease != nil && m.lease.version.State > reg.Version.State {
				return refusal.Forbidden.Errorf("%s at %s knows of a master that was elected later than %s; rejoin as a slave", reg.Name, m.Address, reg.Address)
			}
		}
	}
	return r.checkRoom(reg, self, rival)
}

// precedes orders two versions from one Apogee broker. The timestamp names its process, which
// counts its requests; between processes only the election tells.
func (v Version) precedes(other Version) bool {
	if v.Timestamp == other.Timestamp {
		return v.Counter < other.Counter
	}
	return v.State < other.State
}

package namesrv

import (
	"strconv"
	"strings"

	"github.com/apogee/apogee/internal/refusal"
)

// Limits on what other processes can make the registry hold. Attached brokers keep their own.
const (
	MaxBrokers = 1024
	// MaxTopics counts a topic once for each broker that has it.
	// It bounds the tables that are still arriving too, apart from those.
	MaxTopics = 2_000_000
	// MaxAbsentTopics counts an ordered topic once for each broker name that has gone with it.
	MaxAbsentTopics = 100_000
	// MaxNameBytes bounds each name and address. RocketMQ's retry topics can be this long.
	MaxNameBytes = 255
)

func (reg Registration) check() error {
	for what, name := range map[string]string{"cluster name": reg.Cluster, "broker name": reg.Name, "broker address": reg.Address} {
		if err := checkLength(what, name); err != nil {
			return err
		}
	}
	for topic := range reg.Topics {
		if err := checkLength("topic name", topic); err != nil {
			return err
		}
	}
	switch {
	case reg.ID < 0:
		return refusal.Invalid.Errorf("the broker id is %d; use 0 for a master and more for a slave", reg.ID)
	case !isHostAndPort(reg.Address):
		return refusal.Invalid.Errorf("the broker address is %q; use host:port, with a host that clients can reach", reg.Address)
	case reg.ReplicationAddress != "":
		return checkLength("replication address", reg.ReplicationAddress)
	}
	return nil
}

func checkLength(what, name string) error {
	if name == "" || len(name) > MaxNameBytes {
		return refusal.Invalid.Errorf("the %s is %d bytes long; use 1 to %d", what, len(name), MaxNameBytes)
	}
	return nil
}

// isHostAndPort splits at the last colon, as Java does, which may leave IPv6 without brackets.
// It refuses what would derail the Go client's route parser for every broker of a topic.
func isHostAndPort(address string) bool {
	colon := strings.LastIndexByte(address, ':')
	port, err := strconv.ParseUint(address[colon+1:], 10, 16)
	return colon > 0 && err == nil && port > 0 &&
		!strings.ContainsFunc(address, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`",\`, r) })
}

// topicsAfter returns how many topics self, which may be nil, has once reg is applied.
func (reg Registration) topicsAfter(self *member) int {
	if self == nil || reg.Step == End {
		return len(reg.Topics)
	}
	topics := len(self.topics)
	for topic := range reg.Topics {
		if _, known := self.topics[topic]; !known {
			topics++
		}
	}
	return topics
}

// checkRoom refuses a registration that would pass a limit once it has updated self and
// displaced rival. Either may be nil. The caller holds r.mu.
func (r *Registry) checkRoom(reg Registration, self, rival *member) error {
	brokers, topics := 1, reg.topicsAfter(self)
	for _, m := range r.members() {
		if m.lease != nil && m != self && m != rival {
			brokers, topics = brokers+1, topics+len(m.topics)
		}
	}
	switch {
	case brokers > MaxBrokers:
		return refusal.Forbidden.Errorf("this name server already has %d brokers, its limit; stop one, or use other name servers", MaxBrokers)
	case topics > MaxTopics:
		return refusal.Forbidden.Errorf("this name server would have %d topics over all brokers, and its limit is %d; delete unused topics", topics, MaxTopics)
	}
	return nil
}

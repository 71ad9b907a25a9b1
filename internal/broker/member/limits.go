package member

import "github.com/apogee/apogee/internal/refusal"

const (
	// entryBytes is what a membership or a subscription takes beyond its text.
	entryBytes = 512
	// One client may take one part in clientShare of the registry's memory.
	clientShare = 4
)

// bytes estimates the memory that the registry keeps for a heartbeat.
func (h *Heartbeat) bytes() (n int64) {
	for _, group := range h.ProducerGroups {
		n += entryBytes + int64(len(group))
	}
	for _, c := range h.Consumers {
		n += entryBytes + int64(len(c.Group)+len(c.Style)+len(c.From))
		for topic, s := range c.Subscriptions {
			n += entryBytes + int64(len(topic)) + s.Bytes()
		}
	}
	return n
}

func (r *Registry) checkShare(bytes int64) error {
	if limit := r.maxBytes / clientShare; bytes > limit {
		return refusal.Forbidden.Errorf("this client's groups and subscriptions would take %d KiB, and the limit is %d; "+
			"spread them over more clients, or shorten their filters", bytes>>10, limit>>10)
	}
	return nil
}

// resize sets what a client takes, if there is room. One that does not grow always has it.
func (r *Registry) resize(p *presence, bytes int64) error {
	if err := r.checkShare(bytes); err != nil {
		return err
	}
	if r.bytes-p.bytes+bytes > r.maxBytes {
		return refusal.Unavailable.Errorf("groups' members and subscriptions take their limit of %d MiB on this broker; "+
			"stop idle clients, or raise its limit on memory", r.maxBytes>>20)
	}
	r.bytes, p.bytes = r.bytes-p.bytes+bytes, bytes
	return nil
}

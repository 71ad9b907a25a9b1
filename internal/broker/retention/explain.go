package retention

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const namedTopics = 3

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// explain returns the refusal of a send: who holds the space, and what to do.
func (p *pass) explain(space store.Space) error {
	all, held := map[message.TopicID]int64{}, map[message.TopicID]int64{}
	for q, bytes := range p.usage {
		if all[q.Topic] += bytes; q.IsHeld() {
			held[q.Topic] += bytes
		}
	}
	var holders []string
	for _, id := range slices.SortedFunc(maps.Keys(all), func(a, b message.TopicID) int { return cmp.Compare(all[b], all[a]) }) {
		if t := p.Topics.ByID(id); t != nil && all[id] > 0 && len(holders) < namedTopics {
			holders = append(holders, fmt.Sprintf("topic %s has %s, %s", t.Name, size(all[id]), p.heldBy(t, held[id] > all[id]/2)))
		}
	}
	limit, cure := "its budget", "raise --max-disk"
	if space.ByVolume {
		limit, cure = "the volume", "free or grow the volume"
	}
	return refusal.Unavailable.Errorf("the broker's disk is full: it uses %s, and the %s left of %s is its reserve; %s. "+
		"Sends resume once there is room: let those groups consume, delete a group or a topic, shorten a topic's reserve.time, or %s",
		size(space.Used), size(space.Free), limit, cmp.Or(strings.Join(holders, "; "), "messages take none of it"), cure)
}

func (p *pass) heldBy(t *topic.Topic, mostlyHeld bool) string {
	if mostlyHeld {
		return "in pending timers, retries or transactions"
	}
	holders, _, _ := p.holders(t, holdLapse) // an error has been reported already
	slowest, most := "", int64(0)
	for _, r := range holders {
		var unread int64
		for queue := range t.Queues() {
			first, end := p.Store.Bounds(t.Queue(queue))
			unread += end - max(first, r.Offsets[queue])
		}
		if unread > most {
			slowest, most = r.Group, unread
		}
	}
	if most > 0 {
		return fmt.Sprintf("of which group %s has yet to read %d messages", slowest, most)
	}
	age, _ := t.Retention(p.Time)
	return fmt.Sprintf("which no group awaits and its retention keeps for %s", age)
}

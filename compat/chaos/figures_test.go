//go:build unix

package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// figures sums up a judged history by topic.
func (h history) figures() string {
	byTopic := map[string]history{}
	for _, e := range h.of("acked", "failed", "got", "stored") {
		byTopic[e.topic] = append(byTopic[e.topic], e)
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\ntopic\tacked\tfailed\tfailed but stored\tstored again\tdelivered again\tslowest ack, ms")
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		events := byTopic[topic]
		acked, failed, stored := events.of("acked"), events.of("failed"), events.of("stored").byMessage()
		slowest, storedAnyway, slots := 0, 0, map[slot]bool{}
		for _, e := range acked {
			millis, _ := strconv.Atoi(e.note)
			slowest = max(slowest, millis)
		}
		for _, e := range failed {
			storedAnyway += min(1, len(stored[e.message()]))
		}
		for _, e := range events.of("got") {
			slots[e.slot()] = true
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\n", topic, len(acked), len(failed), storedAnyway,
			len(events.of("stored"))-len(stored), len(events.of("got"))-len(slots), slowest)
	}
	_ = table.Flush() // it writes to memory
	fmt.Fprintf(&text, "%d sends acknowledged, %d failed; %d commits answered, %d failed; %d queries for offsets failed, %d were stale",
		len(h.of("acked")), len(h.of("failed")), len(h.of("committed")), len(h.of("uncommitted")), len(h.of("unread")), h.checkOffsets(verdict{}))
	return text.String()
}

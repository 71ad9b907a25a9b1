package namesrv

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/message"
)

const orderNamespace = "ORDER_TOPIC_CONFIG"

// Clients index and parse the parts unchecked.
var validOrderConf = regexp.MustCompile(`^[^:;]+:\d{1,4}(;[^:;]+:\d{1,4})*$`)

// OrderConf returns the fixed list of queues, as "broker:count;...", that a topic's producers
// must use even while a broker is down, so that no key moves. It is "" for most topics.
//
// An operator's entry in the KV names the brokers; without one, a topic that is marked for order
// gets those of its route and those that have gone with it. The counts of such brokers are their
// own: an entry that lags behind a change must not send producers to other queues than they were told.
func (r *Registry) OrderConf(topic string, route []Share) string {
	entry, _ := r.KV.Get(orderNamespace, topic)
	if entry = strings.Trim(entry, "; "); !validOrderConf.MatchString(entry) {
		entry = ""
	}
	parts := strings.FieldsFunc(entry, func(r rune) bool { return r == ';' })
	for _, share := range r.withAbsent(topic, route) {
		own := fmt.Sprintf("%s:%d", share.Name, share.Write)
		listed := slices.IndexFunc(parts, func(part string) bool { return strings.HasPrefix(part, share.Name+":") })
		switch {
		case !share.Order:
		case listed >= 0:
			parts[listed] = own
		case entry == "" && share.Perm&message.PermWrite != 0:
			parts = append(parts, own)
		}
	}
	if conf := strings.Join(parts, ";"); validOrderConf.MatchString(conf) {
		return conf
	}
	return ""
}

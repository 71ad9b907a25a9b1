// Package member knows who is online: the consumers and producers of each group, as their
// heartbeats describe them. Who they are is not stored.
package member

import (
	"net/netip"
	"time"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/message"
)

// A Client is one connection, as the broker calls it back. A door implements it. No method blocks,
// and those that return false could not reach the client.
type Client interface {
	// Rebalance tells the client to work out its share of a group's queues again.
	Rebalance(group string)
	// CheckTransaction asks a producer how the transaction of a half message ended.
	CheckTransaction(topic string, half *message.Stored) bool
	// Reply gives a requester the answer to its request.
	Reply(topic string, reply *message.Stored) bool
}

// An Identity is who a client says it is.
type Identity struct {
	ID       string
	Address  netip.AddrPort
	Language string
	Version  int
	// Relayed says that another copy of the broker passes its requests on. Consumers send
	// heartbeats to every copy, so the same client may also be here on other connections.
	Relayed bool
}

// Repeats reports whether a connection is only a further way to the client of an earlier one.
func (who Identity) Repeats(earlier Identity) bool {
	return (who.Relayed || earlier.Relayed) && who.ID == earlier.ID && who.Address.Addr() == earlier.Address.Addr()
}

// A Heartbeat lists everything that a client takes part in.
type Heartbeat struct {
	Identity
	Consumers      []Consumer
	ProducerGroups []string
}

// A Consumer is a client's part in a consumer group.
type Consumer struct {
	Group         string
	Broadcast     bool
	Style         string // CONSUME_PASSIVELY, CONSUME_ACTIVELY or CONSUME_POP
	From          string // where a new group starts, such as FromTimestamp
	Subscriptions map[string]Subscription
}

// Values that the broker acts on.
const (
	Push          = "CONSUME_PASSIVELY"
	Pull          = "CONSUME_ACTIVELY"
	Pop           = "CONSUME_POP"
	Java          = "JAVA"
	FromLast      = "CONSUME_FROM_LAST_OFFSET"
	FromTimestamp = "CONSUME_FROM_TIMESTAMP"
)

// A Subscription is what a consumer wants of one topic. Subscriptions belong to connections, not
// to groups, so one member's never overrides another's.
type Subscription struct {
	filter.Expression
	Version int64 // raised by the client on each change

	// Set by the registry.
	Filter *filter.Filter
	Err    error // why the expression cannot be used
}

// A Member is a live consumer. It never changes: each heartbeat replaces it.
type Member struct {
	Client Client
	Identity
	Consumer
	Since time.Time // when it joined, or last changed what it wants
}

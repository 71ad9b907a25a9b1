package topic

import (
	"maps"
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	traceTopic = "RMQ_SYS_TRACE_TOPIC"
	// templateQueues is the most queues that a producer can ask of an auto-created topic.
	templateQueues = 8
)

// reserved are the names that RocketMQ keeps for its own insides. Tools treat them specially,
// so no topic may have one.
var reserved = []string{
	message.TemplateTopic, "SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC", "RMQ_SYS_TRANS_OP_HALF_TOPIC",
	"TRANS_CHECK_MAX_TIME_TOPIC", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT",
}

// template is not stored, and holds no message.
var template = &Topic{
	Name: message.TemplateTopic,
	Config: Config{
		ReadQueues: templateQueues, WriteQueues: templateQueues,
		Perm: message.PermRead | message.PermWrite | message.PermInherit,
	},
}

// systemTopics returns the topics that clients and tools expect of every broker.
func systemTopics(o Options) map[string]Config {
	return map[string]Config{
		o.Cluster: Plain(1), o.Broker: Plain(1), o.Cluster + "_REPLY_TOPIC": Plain(1), traceTopic: Plain(1),
	}
}

// CreateSystemTopics makes sure of the topics that every broker has.
func (r *Registry) CreateSystemTopics() error {
	return r.store.Update(func(tx *store.Tx) error {
		for _, name := range slices.Sorted(maps.Keys(r.system)) {
			if message.CheckTopicName(name) != nil { // a cluster's name need not suit a topic
				continue
			}
			if _, err := r.EnsureIn(tx, name, r.system[name]); err != nil {
				return err
			}
		}
		return nil
	})
}

// SystemNames lists the topics that are not users'.
func (r *Registry) SystemNames() []string {
	return slices.Concat(slices.Sorted(maps.Keys(r.system)), reserved)
}

// CheckUsable refuses a name that no topic can have.
func CheckUsable(name string) error {
	if slices.Contains(reserved, name) || strings.HasPrefix(name, "rmq_sys_") {
		return refusal.Forbidden.Errorf("the topic name %s is reserved; choose another", name)
	}
	return message.CheckTopicName(name)
}

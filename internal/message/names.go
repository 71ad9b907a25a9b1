package message

import (
	"strings"

	"github.com/apogee/apogee/internal/refusal"
)

// Names that clients know.
const (
	// TemplateTopic lends its route to producers of topics that do not exist yet.
	TemplateTopic = "TBW102"
	// RetryPrefix and DeadLetterPrefix, followed by a group's name, name its own topics.
	RetryPrefix      = "%RETRY%"
	DeadLetterPrefix = "%DLQ%"
)

// DefaultQueues is how many queues a topic gets when nobody has asked for a number.
const DefaultQueues = 4

// Limits on names. The Java client reads a topic's length from one signed byte, and a
// group's name must fit there behind RetryPrefix.
const (
	MaxTopicName = 127
	MaxGroupName = MaxTopicName - len(RetryPrefix)
)

// Perm is a topic's permission bits.
type Perm int

// The permission bits. Inherit marks the template of auto-created topics.
const (
	PermInherit Perm = 1 << iota
	PermWrite
	PermRead
	PermPriority
)

// CheckTopicName refuses a name that clients could not use.
func CheckTopicName(name string) error { return checkName("topic", name, MaxTopicName) }

// CheckGroupName refuses a name that clients could not use.
func CheckGroupName(name string) error { return checkName("group", name, MaxGroupName) }

func checkName(what, name string, limit int) error {
	if name == "" || len(name) > limit {
		return refusal.Invalid.Errorf("the %s name is %d bytes long; use 1 to %d", what, len(name), limit)
	}
	for _, r := range name {
		letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
		if digit := '0' <= r && r <= '9'; !letter && !digit && !strings.ContainsRune("%|_-", r) {
			return refusal.Invalid.Errorf("the %s name %q contains %q; use only ASCII letters, digits and %% | _ -", what, name, r)
		}
	}
	return nil
}

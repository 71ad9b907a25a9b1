package console

import (
	"fmt"
	"sync"
)

// vocabulary has the English for each value of the cluster's structured answers, by its kind.
var vocabulary = sync.OnceValue(func() map[string]map[string]string {
	return map[string]map[string]string{
		"cause": {
			"paused":                "The group is paused",
			"no-member":             "No member is connected",
			"duplicate-client-id":   "Two members have the same client id",
			"subscription-conflict": "Members subscribe differently",
			"bad-filter":            "A filter cannot be used",
			"not-subscribed":        "No member subscribes to this topic any more",
			"topic-not-readable":    "The topic may not be read",
			"held-after-growth":     "A new queue is waiting for the old ones",
			"lock-held":             "A queue is locked by a client that is not reading it",
			"queue-not-read":        "Nobody is reading a queue",
			"message-unfinished":    "A message has been taken and not finished",
			"message-failing":       "A message keeps failing",
			"behind":                "The group is moving, but is behind",
		},
		"cure": {
			"paused":                "It gets no messages until it is resumed in its settings.",
			"no-member":             "Messages are waiting. Start a consumer, or check that it has this cluster's address and this group's name.",
			"duplicate-client-id":   "They take the same queues, so messages are handled twice and out of order. Give each its own instance name.",
			"subscription-conflict": "Queues are shared out as if they agreed, so some messages wait. Give them the same subscriptions, or groups of their own.",
			"bad-filter":            "This member gets nothing from the topic until its filter is corrected.",
			"not-subscribed":        "If that is meant, reset the group to the last message to skip what is left.",
			"topic-not-readable":    "Allow reading in the topic's settings.",
			"held-after-growth":     "This keeps each key in order. It opens by itself once the group has finished what the old queues had.",
			"lock-held":             "No other member can have the queue until that client lets go or stops. A lock lapses a minute after it was last renewed.",
			"queue-not-read":        "Its reader may have stopped pulling, or the members may disagree on their subscriptions or on how to share queues. See their logs.",
			"message-unfinished":    "The handler is blocked, or is failing and trying again in place. See that client's log.",
			"message-failing":       "It has been delivered and not acknowledged. Only later messages of its message group wait for it. See that client's log.",
			"behind":                "Add members, up to one for each queue, or make the handler faster.",
		},
		"event": {
			"sent":                 "Sent by its producer",
			"stored":               "Stored in its queue",
			"held-for-timer":       "Stored to wait for its timer",
			"held-for-transaction": "Stored to wait for its transaction",
			"due":                  "Will fall due",
			"committed":            "Committed, and put in its queue",
			"fired":                "Fell due, and was put in its queue",
			"retry-planned":        "Failed, and a retry was planned",
			"retried":              "Offered again",
			"dead-lettered":        "Became a dead letter",
			"redriven":             "Redriven",
		},
		"story": {"delivered": "In its queue", "delayed": "Delayed", "undecided": "Undecided", "recalled": "Recalled", "rolled-back": "Rolled back"},
		"fate": {
			"waiting": "Waiting", "filtered-out": "Filtered out", "in-flight": "In flight", "retrying": "Awaiting a retry",
			"dead-letter": "Dead letter", "consumed": "Consumed", "passed": "Passed",
		},
		"outcome": {"redriven": "Redriven", "would-redrive": "Would be redriven", "already-redriven": "Redriven before", "failed": "Failed"},
		"role": {
			"leader": "Leader", "follower": "Follower", "master": "Master", "slave": "Slave", "learner": "Learner", "none": "None", "rocketmq": "RocketMQ",
		},
		"health": {"ok": "Healthy", "catching up": "Catching up", "waiting": "Waiting", "down": "Down"},
		"unit":   {"day": "d", "hour": "h", "minute": "min", "second": "s"},
		"trouble": {
			"invalid":     "That cannot be used. Correct it and try again.",
			"forbidden":   "This user may not see that.",
			"missing":     "Not found. It may be misspelt, or may have been deleted.",
			"unavailable": "The cluster cannot answer now. The overview shows which nodes are down.",
			"failed":      "Something went wrong.",
		},
	}
})

// tone returns the class that colours a value of the vocabulary.
func tone(value any) string {
	switch fmt.Sprint(value) {
	case "ok", "consumed", "delivered", "redriven":
		return "good"
	case "catching up", "waiting", "retrying", "retry-planned", "delayed", "undecided", "behind", "held-after-growth", "paused":
		return "warn"
	case "down", "dead-letter", "dead-lettered", "failed":
		return "bad"
	case "leader", "master", "in-flight":
		return "info"
	}
	return ""
}

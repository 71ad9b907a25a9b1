package group

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"
)

// Attributes that consumers who pop are served by. They are RocketMQ's.
const (
	PriorityFactor      = "priority.factor" // percent of receives that take the highest priority first
	LiteTopic           = "lite.bind.topic"
	LiteModel           = "lite.sub.model"
	LiteQuota           = "lite.sub.client.quota"
	LiteResetOnEviction = "lite.sub.reset.offset.exclusive"
	LiteResetOnLeave    = "lite.sub.reset.offset.unsubscribe"
)

const (
	defaultLiteQuota, maxLiteQuota = 2000, 100_000
	maxBackoff                     = 12 * time.Hour
)

// Says reports whether an attribute is true.
func (c *Config) Says(attribute string) bool {
	return strings.EqualFold(c.Attributes[attribute], "true")
}

// LiteQuota returns how many lite topics one client may subscribe to.
func (c *Config) LiteQuota() int {
	if quota, err := strconv.Atoi(c.Attributes[LiteQuota]); err == nil && quota >= 0 {
		return min(quota, maxLiteQuota)
	}
	return defaultLiteQuota
}

// MaxAttempts returns how often a message is delivered before it is a dead letter.
func (c *Config) MaxAttempts() int { return min(max(c.RetryMaxTimes, 0), math.MaxInt32-1) + 1 }

// A Backoff is the waits before each further attempt. The last repeats.
type Backoff []time.Duration

// After returns the wait that follows an attempt, counted from 1.
func (b Backoff) After(attempt int) time.Duration { return b[min(max(attempt, 1), len(b))-1] }

// Backoff returns the group's retry policy as a list, which more SDKs follow than a formula.
// Without one, that is the broker's delay levels.
func (c *Config) Backoff(levels []time.Duration) (b Backoff) {
	var policy struct {
		Type        string
		Customized  struct{ Next []float64 }                   `json:"customizedRetryPolicy"`
		Exponential struct{ Initial, Max, Multiplier float64 } `json:"exponentialRetryPolicy"`
	}
	e := &policy.Exponential
	e.Initial, e.Max, e.Multiplier = 5000, 7_200_000, 2
	_ = json.Unmarshal(c.RetryPolicy, &policy) // what cannot be read has its default
	millis := policy.Customized.Next
	if policy.Type == "EXPONENTIAL" {
		for millis = []float64{min(e.Initial, e.Max)}; len(millis) < 64 && millis[len(millis)-1] < e.Max; {
			millis = append(millis, min(millis[len(millis)-1]*e.Multiplier, e.Max))
		}
	}
	for _, ms := range millis {
		b = append(b, time.Duration(min(max(ms, 0), float64(maxBackoff.Milliseconds())))*time.Millisecond)
	}
	for i := 0; len(millis) == 0 && i < len(levels); i++ {
		b = append(b, min(levels[i], maxBackoff))
	}
	return b
}

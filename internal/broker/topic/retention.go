package topic

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/apogee/apogee/internal/message"
)

// The attributes that set a topic's retention. -1 means the default.
const (
	timeAttribute = "reserve.time"
	sizeAttribute = "reserve.size"
)

const (
	deadLetterRetention = 30 * 24 * time.Hour
	forever             = 200 * 365 * 24 * time.Hour
)

// ParseRetention reads a time such as 90m, 72h or 7d. A bare number is hours, as in RocketMQ.
func ParseRetention(text string) (time.Duration, error) {
	text, unit := strings.ToLower(strings.TrimSpace(text)), time.Hour
	count, days := strings.CutSuffix(text, "d")
	if days {
		unit *= 24
	}
	if n, err := strconv.ParseUint(count, 10, 64); err == nil {
		return time.Duration(min(n, uint64(forever/unit))) * unit, nil
	}
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return min(d, forever), nil
	}
	return 0, fmt.Errorf("%.40q is not a time; write it as 90m, 72h or 7d", text)
}

// ParseSize reads a size such as 500MB or 2GiB. A bare number is bytes.
func ParseSize(text string) (int64, error) {
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || n > math.MaxInt64/4 || strings.Contains(text, ",") { // 1,5GB would be read as 15GB
		return 0, fmt.Errorf("%.40q is not a size; write it as 500MB or 1.5GiB", text)
	}
	return int64(n), nil
}

// Retention returns for how long a topic keeps its messages, and how many bytes of them at most.
func (t *Topic) Retention(usual time.Duration) (age time.Duration, bytes int64) {
	if age, bytes = usual, math.MaxInt64; strings.HasPrefix(t.Name, message.DeadLetterPrefix) {
		age = max(usual, deadLetterRetention)
	}
	if text, set := t.Attributes[timeAttribute]; set {
		if own, err := ParseRetention(text); err == nil {
			age = own
		}
	}
	if text, set := t.Attributes[sizeAttribute]; set {
		if own, err := ParseSize(text); err == nil {
			bytes = own
		}
	}
	return age, bytes
}

func checkRetention(name, value string) (err error) {
	switch {
	case value == "-1":
	case name == timeAttribute:
		_, err = ParseRetention(value)
	case name == sizeAttribute:
		_, err = ParseSize(value)
	}
	return err
}

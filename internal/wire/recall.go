package wire

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/apogee/apogee/internal/refusal"
)

// A RecallHandle names a pending timer. The client decodes it to find the broker.
type RecallHandle struct {
	Topic, BrokerName string
	Due               int64
	UniqueID          string
}

// String encodes the handle. RocketMQ's has the due time plus one.
func (h RecallHandle) String() string {
	return base64.URLEncoding.EncodeToString(fmt.Appendf(nil, "v1 %s %s %d %s", h.Topic, h.BrokerName, h.Due+1, h.UniqueID))
}

// ParseRecallHandle decodes a handle.
func ParseRecallHandle(text string) (RecallHandle, error) {
	plain, err := base64.URLEncoding.DecodeString(text)
	if words := strings.SplitN(string(plain), " ", 5); err == nil && len(words) == 5 && words[0] == "v1" {
		if time, err := strconv.ParseInt(words[3], 10, 64); err == nil {
			return RecallHandle{words[1], words[2], time - 1, words[4]}, nil
		}
	}
	return RecallHandle{}, refusal.Settled.Errorf("that is not a recall handle; use the one that the send returned")
}

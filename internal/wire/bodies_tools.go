package wire

import (
	"fmt"
	"maps"
	"slices"
	"unicode/utf16"
)

// Traffic is one counter of a broker, over three periods.
type Traffic struct {
	Minute TrafficWindow `json:"statsMinute"`
	Hour   TrafficWindow `json:"statsHour"`
	Day    TrafficWindow `json:"statsDay"`
}

// A TrafficWindow is the messages of one period.
type TrafficWindow struct {
	Sum  int64   `json:"sum"`
	Rate float64 `json:"tps"`
}

// AllConsumeStats say how far every group has got, with an item for each topic that it has read.
type AllConsumeStats struct {
	Groups   []map[string][]ConsumeStats `json:"consumeStatsList"`
	Address  string                      `json:"brokerAddr"`
	Lag      int64                       `json:"totalDiff"`
	InFlight int64                       `json:"totalInflightDiff"`
}

// TimeSpans are a group's place in a topic, in store times.
type TimeSpans struct {
	Queues []TimeSpan `json:"consumeTimeSpanSet"`
}

// A TimeSpan is that of one queue. A time is -1 if there is no such message.
type TimeSpan struct {
	Queue    Queue `json:"messageQueue"`
	Oldest   int64 `json:"minTimeStamp"`
	Newest   int64 `json:"maxTimeStamp"`
	Consumed int64 `json:"consumeTimeStamp"`
	Delay    int64 `json:"delayTime"`
}

// Producers are a broker's, by group.
type Producers struct {
	Groups map[string][]Producer `json:"data"`
}

// A Producer is a live client.
type Producer struct {
	ID        string `json:"clientId"`
	Address   string `json:"remoteIP"`
	Language  string `json:"language"`
	Version   int    `json:"version"`
	Heartbeat int64  `json:"lastUpdateTimestamp"`
}

// QueueEntries are a stretch of a queue's index.
type QueueEntries struct {
	Subscription *Subscription `json:"subscriptionData,omitempty"`
	Note         string        `json:"filterData,omitempty"`
	Entries      []QueueEntry  `json:"queueData"`
	First        int64         `json:"minQueueIndex"`
	End          int64         `json:"maxQueueIndex"`
}

// A QueueEntry says where one message is.
type QueueEntry struct {
	LogOffset int64 `json:"physicOffset"`
	Size      int   `json:"physicSize"`
	TagHash   int32 `json:"tagsCode"`
	Wanted    bool  `json:"eval"`
}

// ClientOffsets are the offsets that consumers hold in memory. A client fills Own, and a broker ByClient.
type ClientOffsets struct {
	Own      map[QueueKey]int64            `json:"messageQueueTable,omitempty"`
	ByClient map[string]map[QueueKey]int64 `json:"consumerTable,omitempty"`
}

// RunningInfo is a consumer's account of itself.
type RunningInfo struct {
	Properties    map[string]string         `json:"properties"`
	Subscriptions []Subscription            `json:"subscriptionSet"`
	Queues        map[QueueKey]RunningQueue `json:"mqTable"`
}

// A RunningQueue is one that a consumer is reading.
type RunningQueue struct {
	Offset      int64 `json:"commitOffset"`
	FirstHeld   int64 `json:"cachedMsgMinOffset"`
	LastHeld    int64 `json:"cachedMsgMaxOffset"`
	Held        int   `json:"cachedMsgCount"`
	HeldMiB     int   `json:"cachedMsgSizeInMiB"`
	Locked      bool  `json:"locked"`
	LockedAt    int64 `json:"lastLockTimestamp"`
	Dropped     bool  `json:"droped"` // RocketMQ's spelling
	PulledAt    int64 `json:"lastPullTimestamp"`
	ConsumingAt int64 `json:"lastConsumeTimestamp"`
}

// MarshalSettings writes Java properties, in ASCII since tools read them as Latin-1. Keys must be plain words.
func MarshalSettings(settings map[string]string) (text []byte) {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		text = append(append(text, key...), '=')
		for _, unit := range utf16.Encode([]rune(settings[key])) {
			if unit < ' ' || unit > '~' || unit == '\\' {
				text = fmt.Appendf(text, `\u%04x`, unit)
			} else {
				text = append(text, byte(unit))
			}
		}
		text = append(text, '\n')
	}
	return text
}

package message

import (
	"bytes"
	"iter"
	"maps"
)

// Properties are a message's name and value pairs in RocketMQ's encoding, kept as sent:
// name 0x01 value 0x02, repeated, with no escaping. The last 0x02 is optional.
type Properties []byte

const (
	nameEnd  = 0x01
	valueEnd = 0x02
)

// Property names that brokers and clients read or write.
const (
	Tags     = "TAGS"
	Keys     = "KEYS" // separated by spaces
	UniqueID = "UNIQ_KEY"
	Wait     = "WAIT" // "false": reply before the sync
	Cluster  = "CLUSTER"
	Region   = "MSG_REGION"
	TraceOn  = "TRACE_ON"
	Receipt  = "POP_CK"

	DelayLevel   = "DELAY"
	DelaySeconds = "TIMER_DELAY_SEC"
	DelayMillis  = "TIMER_DELAY_MS"
	DeliverAt    = "TIMER_DELIVER_MS"
	TimerDue     = "TIMER_OUT_MS" // set by the broker

	Transactional   = "TRAN_MSG"
	ProducerGroup   = "PGROUP"
	ImmunitySeconds = "CHECK_IMMUNITY_TIME_IN_SECONDS"
	Checks          = "TRANSACTION_CHECK_TIMES"

	RetryTopic   = "RETRY_TOPIC" // the topic that a retry first came from
	OriginID     = "ORIGIN_MESSAGE_ID"
	Reconsumed   = "RECONSUME_TIME"
	MaxReconsume = "MAX_RECONSUME_TIMES"

	MessageGroup = "__SHARDINGKEY"
	Priority     = "_SYS_MSG_PRIORITY_"
	LiteTopic    = "__LITE_TOPIC"
	BornHost     = "__BORNHOST"
	TraceContext = "TRACE_CONTEXT"

	Correlation = "CORRELATION_ID"
	TimeToLive  = "TTL"
	MessageType = "MSG_TYPE"
	ReplyTo     = "REPLY_TO_CLIENT"
	ReplyTime   = "PUSH_REPLY_TIME"
)

// All yields the pairs in order. Like the Java client, it skips any without a name or a value.
func (p Properties) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := []byte(p); len(rest) > 0; {
			var name, value []byte
			if name, value, rest = cutPair(rest); len(name) > 0 && len(value) > 0 && !yield(name, value) {
				return
			}
		}
	}
}

func cutPair(b []byte) (name, value, rest []byte) {
	if end := bytes.IndexByte(b, valueEnd); end >= 0 {
		b, rest = b[:end], b[end+1:]
	}
	for i, c := range b { // names are too short for IndexByte to pay
		if c == nameEnd {
			return b[:i], b[i+1:], rest
		}
	}
	return nil, nil, rest
}

// Get returns a property's value, or nil. As in every client, the last of a repeated name wins.
func (p Properties) Get(name string) (value []byte) {
	for n, v := range p.All() {
		if string(n) == name {
			value = v
		}
	}
	return value
}

// Append adds a pair, as the built-in append would.
func (p Properties) Append(name, value string) Properties {
	p = append(append(p.Terminated(), name...), nameEnd)
	return append(append(p, value...), valueEnd)
}

// Terminated adds the last separator if it is missing, so that more pairs can follow.
func (p Properties) Terminated() Properties {
	if p.Open() {
		return append(p, valueEnd)
	}
	return p
}

// Open reports whether the last separator is missing.
func (p Properties) Open() bool { return len(p) > 0 && p[len(p)-1] != valueEnd }

// Without returns a copy that lacks the named property.
func (p Properties) Without(name string) Properties {
	kept := make(Properties, 0, len(p)+64) // with room for one more pair
	for n, v := range p.All() {
		if string(n) != name {
			kept = kept.Append(string(n), string(v))
		}
	}
	return kept
}

// Labels are the properties by which a message is filtered and found.
type Labels struct{ Tag, UniqueID, Keys []byte }

// Labels reads the labels in one pass.
func (p Properties) Labels() (l Labels) {
	for name, value := range p.All() {
		switch string(name) {
		case Tags:
			l.Tag = value
		case UniqueID:
			l.UniqueID = value
		case Keys:
			l.Keys = value
		}
	}
	return l
}

// SplitKeys yields each key in the value of a KEYS property.
func SplitKeys(keys []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := keys; len(rest) > 0; {
			key := rest
			if end := bytes.IndexByte(rest, ' '); end >= 0 {
				key, rest = rest[:end], rest[end+1:]
			} else {
				rest = nil
			}
			if len(key) > 0 && !yield(key) {
				return
			}
		}
	}
}

// With returns a copy in which the named property has the given value.
func (p Properties) With(name, value string) Properties { return p.Without(name).Append(name, value) }

// WithIfRoom is With for a property that a message can do without, if it would pass the limit.
func (p Properties) WithIfRoom(name, value string) Properties {
	if changed := p.With(name, value); len(changed) <= MaxPropertiesBytes {
		return changed
	}
	return p
}

// Same reports whether two sets have the same pairs in any order, apart from one property.
func (p Properties) Same(other Properties, apartFrom string) bool {
	pairs := func(p Properties) map[string]string {
		all := map[string]string{}
		for name, value := range p.All() {
			all[string(name)] = string(value)
		}
		delete(all, apartFrom)
		return all
	}
	return bytes.Equal(p, other) || maps.Equal(pairs(p), pairs(other))
}

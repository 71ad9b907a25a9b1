package client

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/apogee/apogee/internal/message"
)

// MaxBodyBytes bounds a body, after any compression.
const MaxBodyBytes = message.MaxBodyBytes

// A Message is what a producer sends. It needs a Topic and a Body. Nothing of it is kept once a
// method has returned.
type Message struct {
	Topic string
	Body  []byte
	// Tag and Properties are what consumers can filter by. Keys find the message in a look-up.
	Tag        string
	Keys       []string
	Properties map[string]string

	// OrderKey keeps messages in the order in which they are accepted. They go to the queue that
	// Java's SelectMessageQueueByHash picks for that string, and it is their message group for
	// RocketMQ 5's SDKs.
	OrderKey string

	// One of these delays the message. The first two can be recalled, and need RocketMQ 5 or Apogee.
	Delay      time.Duration
	DeliverAt  time.Time
	DelayLevel int // from 1, of the broker's list
}

// A Receipt says where a message is stored.
type Receipt struct {
	ID string `json:"id"` // as consumers see it
	Queue
	// Offset is its place in the queue, unless it waits for a timer or a transaction.
	Offset int64 `json:"offset"`
	// OffsetID names it in the broker's log, for mqadmin queryMsgById.
	OffsetID string `json:"offsetId"`
	// RecallHandle is for [Producer.Recall], if the message waits for a timer.
	RecallHandle string `json:"recallHandle,omitempty"`
}

// Compression is a way to compress bodies.
type Compression int32

// Every client reads Zlib. The others need Java 4.9.4 or later, or this package.
const (
	Zlib Compression = message.Zlib
	LZ4  Compression = message.LZ4
	Zstd Compression = message.Zstd
)

const (
	compressFrom = 4 << 10
	idBytes      = 32
	// propertiesRoom is left for the message's id, and for what brokers add.
	propertiesRoom = 512
)

// An outgoing message is ready to join a batch. It borrows the caller's body.
type outgoing struct {
	message.Message
	topic, key string
	alone      bool // brokers do not take it in a batch
	done       func(Receipt, error)
	after      *batch // the last part with its key, of the caller's batch
}

func hasSeparator(s string) bool { return strings.IndexByte(s, 1) >= 0 || strings.IndexByte(s, 2) >= 0 }

func (m *Message) check() error {
	delays := 0
	for _, set := range [...]bool{m.Delay != 0, !m.DeliverAt.IsZero(), m.DelayLevel != 0} {
		if set {
			delays++
		}
	}
	switch {
	case len(m.Body) == 0:
		return invalid("the body is empty; give it at least a byte")
	case len(m.Body) > message.MaxInflatedBytes:
		return invalid("the body is %d bytes, and consumers decompress no more than %d; split it", len(m.Body), message.MaxInflatedBytes)
	case hasSeparator(m.Tag) || strings.Contains(m.Tag, "||") || strings.TrimSpace(m.Tag) != m.Tag:
		return invalid("no filter could match the tag %.100q; leave out ||, outer spaces and the bytes 1 and 2", m.Tag)
	case slices.ContainsFunc(m.Keys, func(key string) bool {
		return key == "" || hasSeparator(key) || strings.ContainsFunc(key, unicode.IsSpace)
	}):
		return invalid("one of the keys %.100q is empty, or has a space or the byte 1 or 2", m.Keys)
	case hasSeparator(m.OrderKey):
		return invalid("the order key %.100q has the byte 1 or 2", m.OrderKey)
	case delays > 1 || m.DelayLevel < 0:
		return invalid("give only one of Delay, DeliverAt and DelayLevel, which counts from 1")
	}
	for name, value := range m.Properties {
		if name == "" || message.Reserved(name) || name == message.MessageGroup || hasSeparator(name) || hasSeparator(value) {
			return invalid("the property %.100q has a reserved name, or the byte 1 or 2; rename it, or move it into the body", name)
		}
	}
	return nil
}

// prepare fills o, adding to the properties that it has.
func (m *Message) prepare(o *outgoing, compression Compression) error {
	if err := m.check(); err != nil {
		return err
	}
	p := o.Properties
	add := func(name, value string) {
		if value != "" {
			p = p.Append(name, value)
		}
	}
	add(message.Tags, m.Tag)
	add(message.Keys, strings.Join(m.Keys, " "))
	add(message.MessageGroup, m.OrderKey)
	for name, value := range m.Properties {
		add(name, value)
	}
	plain := len(p)
	switch {
	case m.Delay > 0:
		add(message.DelayMillis, number((m.Delay-1).Milliseconds()+1))
	case !m.DeliverAt.IsZero():
		add(message.DeliverAt, number(max(m.DeliverAt.Add(time.Millisecond-1).UnixMilli(), 0)))
	case m.DelayLevel > 0:
		add(message.DelayLevel, number(m.DelayLevel))
	}
	o.topic, o.key, o.Body, o.Properties = m.Topic, m.OrderKey, m.Body, p
	if compression != 0 && len(m.Body) >= compressFrom {
		if small, err := message.Deflate(m.Body, int32(compression)); err != nil {
			return err
		} else if len(small) < len(m.Body) {
			o.Body, o.SysFlag = small, o.SysFlag|int32(compression)
		}
	}
	o.alone = o.alone || len(p) > plain || o.SysFlag != 0 || strings.HasPrefix(m.Topic, message.RetryPrefix)
	if len(o.Body) > MaxBodyBytes {
		return invalid("the body is %d bytes and the limit is %d; compress or split it", len(o.Body), MaxBodyBytes)
	} else if limit := message.MaxPropertiesBytes - propertiesRoom; len(p) > limit {
		return invalid("the tag, keys and properties take %d bytes and the limit is %d; move data into the body", len(p), limit)
	}
	return nil
}

// A Delivery is a message as a consumer gets it. It may be kept, but its body shares up to a
// megabyte of memory with its neighbours: copy what is to be kept for long. A handler that writes to
// the body's bytes should copy them too, since a retry in place gets the same ones.
type Delivery struct {
	// Topic is the one that it was sent to. A retry's Queue is of the group's retry topic.
	Topic  string
	Queue  Queue
	Offset int64
	Body   []byte
	// Attempt counts the deliveries that have failed, and this one.
	Attempt int

	properties       message.Properties
	bornAt, storedAt int64
	logOffset        int64
	compressed       int32 // its sys flag, until it has been inflated
}

// ID returns the id that its producer gave it, which a retry keeps.
func (d *Delivery) ID() string { return d.Property(message.UniqueID) }

// Tag returns its tag, or "".
func (d *Delivery) Tag() string { return d.Property(message.Tags) }

// Keys returns those by which it can be looked up.
func (d *Delivery) Keys() []string { return strings.Fields(d.Property(message.Keys)) }

// OrderKey returns its order key or message group, or "". Java's classic producer sends none.
func (d *Delivery) OrderKey() string { return d.Property(message.MessageGroup) }

// Property returns one of the producer's properties or the broker's, or "".
func (d *Delivery) Property(name string) string { return string(d.properties.Get(name)) }

// Properties returns a copy of the producer's own properties.
func (d *Delivery) Properties() map[string]string {
	all := map[string]string{}
	for name, value := range d.properties.All() {
		if name := string(name); !message.Reserved(name) && name != message.MessageGroup {
			all[name] = string(value)
		}
	}
	return all
}

// SentAt returns when it was sent, by its producer's clock.
func (d *Delivery) SentAt() time.Time { return time.UnixMilli(d.bornAt) }

// StoredAt returns when it reached its queue, by the broker's clock.
func (d *Delivery) StoredAt() time.Time { return time.UnixMilli(d.storedAt) }

func newDelivery(q Queue, m *message.Stored) Delivery {
	d := Delivery{
		Topic: q.Topic, Queue: q, Offset: m.QueueOffset, Body: m.Body[:len(m.Body):len(m.Body)], Attempt: int(m.ReconsumeTimes) + 1,
		properties: m.Properties, bornAt: m.BornTime, storedAt: m.StoreTime, logOffset: m.LogOffset, compressed: m.SysFlag,
	}
	if strings.HasPrefix(q.Topic, message.RetryPrefix) {
		d.Topic = cmp.Or(d.Property(message.RetryTopic), q.Topic)
	}
	return d
}

// inflate is left until a message's turn, so that what waits stays small.
func (d *Delivery) inflate() error {
	body, err := message.Inflate(d.Body, d.compressed)
	if err != nil {
		return fmt.Errorf("%w: offset %d of %s: %w", ErrCorrupt, d.Offset, d.Queue, err)
	}
	d.Body, d.compressed = body, 0
	return nil
}

package client

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/placement"
	"github.com/apogee/apogee/internal/wire"
)

// A Subscription is a topic, and which of its messages are wanted. A group's members should all
// have the same ones.
type Subscription struct {
	Topic string
	// Tags, if set, lists the tags to keep: "paid || shipped".
	Tags string
	// SQL, if set, is an SQL92 condition on properties: "region = 'eu' AND amount > 100".
	SQL string
}

func (s Subscription) compile() (wire.Subscription, error) {
	w := wire.Subscription{Topic: s.Topic, Expression: "*", Language: "TAG", Version: wire.LooseInt(time.Now().UnixMilli())}
	tags, sql := strings.TrimSpace(s.Tags), strings.TrimSpace(s.SQL)
	switch err := message.CheckTopicName(s.Topic); {
	case err != nil:
		return w, invalid("%w", err)
	case tags != "" && sql != "":
		return w, invalid("the subscription to %s has both Tags and SQL; write TAGS = 'x' in the SQL", s.Topic)
	case sql != "":
		w.Expression, w.Language = s.SQL, "SQL92"
	case tags != "" && tags != "*":
		w.Expression = s.Tags
		for tag := range strings.SplitSeq(tags, "||") {
			if tag = strings.TrimSpace(tag); tag != "" {
				w.Tags, w.Hashes = append(w.Tags, tag), append(w.Hashes, wire.LooseInt(placement.Hash(tag)))
			}
		}
		if w.Tags == nil {
			return w, invalid("the Tags %q name no tag; leave them out for every message", s.Tags)
		}
	}
	return w, nil
}

// wants makes up for RocketMQ, which compares only the hashes of tags.
func wants(s *wire.Subscription, p message.Properties) bool {
	if s.Tags == nil {
		return true
	}
	tag := p.Get(message.Tags)
	return slices.ContainsFunc(s.Tags, func(wanted string) bool { return wanted == string(tag) })
}

// A Position is a place in a queue. Its zero value is RocketMQ's default for a new group: the first
// message of a young topic, and otherwise the end. With no group, that is the end.
type Position struct {
	by    wire.Code // the request that finds it
	exact bool
	value int64
}

// First is the oldest message that is kept.
func First() Position { return Position{by: wire.GetMinOffset} }

// Last is the end, after every message that there is.
func Last() Position { return Position{by: wire.GetMaxOffset} }

// AtTime is the first message that was stored at a time or later.
func AtTime(t time.Time) Position { return Position{by: wire.SearchOffsetByTime, value: t.UnixMilli()} }

// AtOffset is the message with an offset, or the nearest that there is.
func AtOffset(offset int64) Position { return Position{exact: true, value: max(offset, 0)} }

// fromWhere is the position as a heartbeat says it.
func (p Position) fromWhere() string {
	switch {
	case p.by == wire.SearchOffsetByTime:
		return "CONSUME_FROM_TIMESTAMP"
	case p.by == wire.GetMinOffset || p.exact:
		return "CONSUME_FROM_FIRST_OFFSET"
	}
	return "CONSUME_FROM_LAST_OFFSET"
}

func (s *session) find(ctx context.Context, q Queue, p Position) (int64, error) {
	switch {
	case p.exact:
		return p.value, nil
	case p.by == wire.SearchOffsetByTime:
		return s.askOffset(ctx, q, p.by, true, "timestamp", number(p.value))
	case p.by == 0:
		p = Last()
	}
	offset, err := s.askOffset(ctx, q, p.by, true)
	// RocketMQ keeps the first offset from a user who may only subscribe, but corrects a pull from 0.
	if p == First() && errors.Is(err, ErrDenied) {
		_, err = s.find(ctx, q, Last()) // which tells that user from one who may do nothing
	}
	return offset, err
}

func (s *session) askOffset(ctx context.Context, q Queue, code wire.Code, anyCopy bool, fields ...string) (int64, error) {
	c := q.call(code, fields...)
	c.anyCopy = anyCopy
	answer, err := s.insist(ctx, c)
	if err != nil {
		return 0, err
	}
	params := answer.Params()
	offset := params.Int64("offset")
	return max(offset, 0), params.Err
}

func (q Queue) call(code wire.Code, fields ...string) *call {
	fields = append(fields, "topic", q.Topic, "queueId", number(q.ID), "bname", q.Broker)
	return &call{request: request{code: code, fields: fields}, topic: q.Topic, broker: q.Broker}
}

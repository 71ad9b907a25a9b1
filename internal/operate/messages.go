package operate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// A cursor is where each broker group's next page begins. As text it is the base64 of, for each:
// its name, a zero, and as varints how many numbers it has and those. A group with no
// numbers has yet to answer, and one that is not there had no such topic.
type cursor map[string][]int64

func (c cursor) String() string {
	var b []byte
	for _, broker := range slices.Sorted(maps.Keys(c)) {
		b = binary.AppendVarint(append(append(b, broker...), 0), int64(len(c[broker])))
		for _, n := range c[broker] {
			b = binary.AppendVarint(b, n)
		}
	}
	return base64.RawURLEncoding.EncodeToString(b)
}

func parseCursor(text string) (cursor, error) {
	b, err := base64.RawURLEncoding.DecodeString(text)
	c, in := cursor{}, bytes.NewBuffer(b)
	for err == nil && in.Len() > 0 {
		var count, n int64
		broker, _ := in.ReadString(0) // without one, the count is missing
		broker = strings.TrimSuffix(broker, "\x00")
		c[broker] = nil
		for count, err = binary.ReadVarint(in); err == nil && count > 0; count-- {
			n, err = binary.ReadVarint(in)
			c[broker] = append(c[broker], max(n, 0))
		}
	}
	if err != nil {
		return nil, refusal.Invalid.Errorf("that is not a cursor; use the one that came with the page before")
	}
	return c, nil
}

// Messages is a page of them, which may be short or empty though there are more.
type Messages struct {
	Messages []admin.Message `json:"messages" doc:"By when they were stored; timers, by when they are due"`
	Cursor   string          `json:"cursor" doc:"For the next page, or for what arrives later"`
	More     bool            `json:"more" doc:"The next page need not wait for new messages"`
	Reach
}

// Browse returns a page of messages. Each broker group and queue gives its part, so the limit is rough.
func (c *Cluster) Browse(ctx context.Context, q admin.Query, from string) (page Messages, err error) {
	at, err := parseCursor(from)
	if err != nil {
		return page, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	brokers, err := c.Directory.Current(ctx)
	if err != nil {
		return page, err
	}
	parts := max(cmp.Or(len(at), len(brokers)), 1)
	answers, reach, err := gatherFrom(ctx, c, brokers, admin.Browse, func(broker string) admin.Query {
		own := q
		own.Cursor, own.Limit = at[broker], (q.Limit+parts-1)/parts
		if _, known := at[broker]; from != "" && !known { // it has gained the topic since
			own.Start = admin.Oldest
		}
		return own
	})
	page = Messages{Messages: []admin.Message{}, Reach: reach}
	for _, a := range answers {
		page.Messages, page.More, at[a.broker] = append(page.Messages, a.value.Messages...), page.More || a.value.More, a.value.Cursor
	}
	for _, absent := range reach.Unreachable {
		if from == "" {
			at[absent.Broker] = nil
		}
	}
	if delete(at, ""); len(at) == 0 { // an empty cursor would ask for a first page again
		at[""] = nil
	}
	slices.SortStableFunc(page.Messages, func(a, b admin.Message) int {
		if q.Source == admin.Timers {
			return a.Due.Compare(b.Due)
		}
		return cmp.Or(a.StoredAt.Compare(b.StoredAt), cmp.Compare(a.Broker, b.Broker), cmp.Compare(a.LogOffset, b.LogOffset))
	})
	page.Cursor = at.String()
	return page, err
}

// DeadLetters is Browse for a group's, of which there may never have been any.
func (c *Cluster) DeadLetters(ctx context.Context, group string, q admin.Query, from string) (Messages, error) {
	q.Source, q.Topic = admin.Queued, message.DeadLetterPrefix+group
	page, err := c.Browse(ctx, q, from)
	if refusal.KindOf(err) == refusal.NoTopic {
		_, err = c.Group(ctx, admin.GroupQuestion{Group: group, Topic: q.Topic})
	}
	return page, err
}

func at[Q, A any](ctx context.Context, c *Cluster, broker string, call admin.Call[Q, A], question Q) (answer A, err error) {
	if err := c.known(ctx, broker); err != nil {
		return answer, err
	}
	return ask(ctx, c, broker, call, question)
}

// Message returns one with up to 2 MiB of its body.
func (c *Cluster) Message(ctx context.Context, ref admin.Ref) (admin.Message, error) {
	return at(ctx, c, ref.Broker, admin.GetMessage, ref.LogOffset)
}

// CancelTimer keeps a delayed message or a retry from being delivered.
func (c *Cluster) CancelTimer(ctx context.Context, ref admin.Ref) error {
	_, err := at(ctx, c, ref.Broker, admin.CancelTimer, ref.LogOffset)
	return err
}

// Settle commits or rolls back a transaction in its producer's place.
func (c *Cluster) Settle(ctx context.Context, ref admin.Ref, commit bool) error {
	_, err := at(ctx, c, ref.Broker, admin.Settle, admin.Settlement{LogOffset: ref.LogOffset, Commit: commit})
	return err
}

package operate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/cluster"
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

// Stories are those of the messages that have a key.
type Stories struct {
	Stories []admin.Story `json:"stories" doc:"Of the latest 20 at most, the newest first"`
	Reach
}

// Trace finds messages by key, by id or by offset id.
func (c *Cluster) Trace(ctx context.Context, clue admin.Clue) (Stories, error) {
	if clue.Key = strings.TrimSpace(clue.Key); clue.Key == "" {
		return Stories{}, refusal.Invalid.Errorf("give a message's id or one of its keys")
	}
	found, err := c.trace(ctx, clue)
	if len(found.Stories) > 0 || len(clue.Key) != 32 && len(clue.Key) != 56 {
		return found, err
	}
	// An offset id ends in a log offset. Its address may be any copy's, or no longer, so every group is asked.
	logOffset, bad := strconv.ParseInt(clue.Key[len(clue.Key)-16:], 16, 64)
	if bad != nil {
		return found, err
	}
	messages, _, _ := gather(ctx, c, admin.GetMessage, logOffset) // if none has it, it was not one
	if len(messages) == 0 {
		return found, err
	}
	issuer := c.issuerOf(ctx, clue.Key)
	for _, m := range messages {
		// A consumer can give its dead letter any origin and any id.
		origin := cmp.Or(m.value.OriginTopic, m.value.Topic)
		if cmp.Or(clue.Topic, m.value.Topic) == m.value.Topic && cmp.Or(issuer, m.broker) == m.broker && auth.CallerOf(ctx).OnTopic(auth.Get, origin) == nil {
			more, _ := c.trace(ctx, admin.Clue{Topic: origin, Key: m.value.ID})
			found.Stories, err = append(found.Stories, more.Stories...), nil
		}
	}
	return found, err
}

// issuerOf returns the broker group that has a copy at an offset id's address, or "".
func (c *Cluster) issuerOf(ctx context.Context, offsetID string) string {
	id, err := hex.DecodeString(offsetID[:len(offsetID)-16])
	if err != nil {
		return ""
	}
	ip, _ := netip.AddrFromSlice(id[:len(id)-4])
	address := net.JoinHostPort(ip.Unmap().String(), strconv.Itoa(int(binary.BigEndian.Uint32(id[len(id)-4:]))))
	groups, _ := c.Nodes(ctx) // without them, it may be any
	for _, g := range groups {
		if slices.ContainsFunc(g.Copies, func(s cluster.CopyStatus) bool { return s.Address == address }) {
			return g.Name
		}
	}
	return ""
}

func (c *Cluster) trace(ctx context.Context, clue admin.Clue) (Stories, error) {
	answers, reach, err := gather(ctx, c, admin.Trace, clue)
	found := Stories{[]admin.Story{}, reach}
	for _, a := range answers {
		found.Stories = append(found.Stories, a.value...)
	}
	// A redriven copy that is not with its original belongs to that one's story.
	all := slices.Clone(found.Stories)
	found.Stories = slices.DeleteFunc(found.Stories, func(s admin.Story) bool {
		return s.Message.OnlyFor != "" && slices.ContainsFunc(all, func(other admin.Story) bool {
			return other.Message.OnlyFor == "" && other.Message.ID == s.Message.ID && other.Message.Topic == s.Message.Topic
		})
	})
	slices.SortStableFunc(found.Stories, func(a, b admin.Story) int { return b.Message.StoredAt.Compare(a.Message.StoredAt) })
	found.Stories = found.Stories[:min(len(found.Stories), admin.MaxStories)]
	if err == nil && len(found.Stories) > 0 {
		err = c.followUp(ctx, &found)
	}
	return found, err
}

// followUp adds what other broker groups have of each message. A client that sends a failed
// message to its retry topic itself, as ordered consumers do, sends it to any.
func (c *Cluster) followUp(ctx context.Context, found *Stories) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	brokers, err := c.Directory.Current(ctx)
	if err != nil || len(brokers) == 1 {
		return err
	}
	brokers = slices.DeleteFunc(slices.Clone(brokers), func(name string) bool {
		return slices.ContainsFunc(found.Unreachable, func(a Absence) bool { return a.Broker == name })
	})
	var leads []admin.Lead
	for _, s := range found.Stories {
		leads = append(leads, s.Lead())
	}
	answers, reach, err := gatherFrom(ctx, c, brokers, admin.FollowUp, func(string) []admin.Lead { return leads })
	found.Unreachable = append(found.Unreachable, reach.Unreachable...)
	for _, a := range answers {
		for i := range min(len(a.value), len(leads)) {
			found.Stories[i].Add(a.value[i])
		}
	}
	return err
}

// A Redrive gives a group some of its dead letters again: those that are named, or else all that
// meet the criteria and are there when it begins.
type Redrive struct {
	admin.Criteria
	Letters []admin.Ref `json:"letters,omitzero" maxItems:"10000" doc:"An empty list redrives none"`
	Rate    int         `json:"rate,omitempty" minimum:"0" maximum:"100000" doc:"Messages a second; 100 if left out"`
	Limit   int         `json:"limit,omitempty" minimum:"0" doc:"Stop after so many"`
	Again   bool        `json:"again,omitempty" doc:"Also those that have been redriven before"`
	DryRun  bool        `json:"dryRun,omitempty" doc:"Change nothing"`
}

const defaultRedriveRate = 100

// Redrive tells each letter's outcome as it has it. It stops when ctx ends, and can then be run again.
func (c *Cluster) Redrive(ctx context.Context, group string, r Redrive, tell func(admin.Redriven)) error {
	pace, left := time.Second/time.Duration(cmp.Or(r.Rate, defaultRedriveRate)), cmp.Or(r.Limit, 1<<62)
	atOnce, next := min(max(int(100*time.Millisecond/pace), 1), admin.MaxRows), time.Now()
	redrive := func(letters []admin.Ref) error {
		for len(letters) > 0 && left > 0 {
			q, broker := admin.Letters{Group: group, Again: r.Again, DryRun: r.DryRun}, letters[0].Broker
			for ; len(letters) > 0 && letters[0].Broker == broker && len(q.LogOffsets) < min(atOnce, left); letters = letters[1:] {
				q.LogOffsets = append(q.LogOffsets, letters[0].LogOffset)
			}
			select {
			case <-time.After(time.Until(next)):
			case <-ctx.Done():
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
			began := time.Now()
			results, err := at(ctx, c, broker, admin.Redrive, q)
			if err != nil {
				return err
			}
			for next = began; len(results) > 0; results = results[1:] {
				if tell(results[0]); results[0].Outcome == "redriven" {
					next = next.Add(pace)
				}
				if results[0].Outcome != "already-redriven" {
					left--
				}
			}
		}
		return nil
	}
	if r.Letters != nil {
		return redrive(r.Letters)
	}
	// A letter that fails again becomes a new one, which must not be redriven in turn.
	last, err := c.DeadLetters(ctx, group, admin.Query{Start: admin.End}, "")
	ends, _ := parseCursor(last.Cursor) // it has just been made
	page := Messages{More: true, Reach: last.Reach}
	for err == nil && page.More && left > 0 && page.whole("") == nil {
		page, err = c.DeadLetters(ctx, group, admin.Query{Criteria: r.Criteria, Start: admin.Oldest, Limit: admin.MaxRows}, page.Cursor)
		var letters []admin.Ref
		for _, m := range page.Messages {
			if own := ends[m.Broker]; m.Queue < len(own) && m.Offset < own[m.Queue] {
				letters = append(letters, m.Ref)
			}
		}
		if reached, _ := parseCursor(page.Cursor); reached.covers(ends) {
			page.More = false
		}
		if err == nil {
			err = redrive(letters)
		}
	}
	return cmp.Or(err, page.whole("run the redrive again when it is back"))
}

func (c cursor) covers(ends cursor) bool {
	for broker, own := range ends {
		for queue, end := range own {
			if queue >= len(c[broker]) || c[broker][queue] < end {
				return false
			}
		}
	}
	return true
}

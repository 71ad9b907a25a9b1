package operate

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/cluster/control"
	"github.com/apogee/apogee/internal/refusal"
)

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
		if slices.ContainsFunc(g.Copies, func(s control.CopyStatus) bool { return s.Address == address }) {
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

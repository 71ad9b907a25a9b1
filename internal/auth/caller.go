package auth

import (
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// nodeName is no user's.
const nodeName = "(node)"

// A Caller is a user at an address, or another node. A nil one is anybody at an open node, who may do anything.
type Caller struct {
	guard   *Guard
	account *account // nil for a node
	from    netip.Addr
}

func (c *Caller) isUser() bool { return c != nil && c.account != nil }

// Name returns the user's, or "" at an open node.
func (c *Caller) Name() string {
	if c == nil {
		return ""
	} else if c.account == nil {
		return nodeName
	}
	return c.account.page.Load().Name
}

// Valid ends when the user loses a right. Whatever the caller holds open must then be closed.
func (c *Caller) Valid() context.Context {
	if !c.isUser() {
		return context.Background()
	}
	return c.account.valid
}

// restricted returns nil for a caller that may do anything, and no rules for one that has been revoked.
func (c *Caller) restricted() *policy {
	if !c.isUser() {
		return nil
	} else if c.account.valid.Err() != nil {
		return new(policy)
	} else if p := c.account.page.Load(); !p.Super {
		return &p.policy
	}
	return nil
}

// allowed reports whether any of the actions is, and whether any rule has decided.
func (c *Caller) allowed(p *policy, actions Actions, kind Kind, name, ruleBegins string) (allowed, decided bool) {
	for action := Actions(1); action <= List; action <<= 1 {
		if actions&action == 0 {
			continue
		} else if r := p.find(action, kind, name, c.from); r != nil && strings.HasPrefix(r.name, ruleBegins) {
			if decided = true; !r.deny {
				return true, true
			}
		}
	}
	return false, decided
}

func (c *Caller) denial(actions Actions, on string) error {
	verb := "use" // where any of many actions would do
	if names := actions.names(); len(names) <= 2 {
		verb = strings.Join(names, " or ")
	}
	return refusal.Forbidden.Errorf("user %s from %s may not %s %.300s; an administrator can allow it with apogee user allow",
		c.Name(), c.from, verb, on)
}

func (c *Caller) check(actions Actions, kind Kind, name string) error {
	if p := c.restricted(); p != nil {
		if allowed, _ := c.allowed(p, actions, kind, name, ""); !allowed {
			return c.denial(actions, string(kind)+":"+name)
		}
	}
	return nil
}

// OnTopic refuses a caller that may do none of the actions on a topic. Those of retries and dead
// letters hold other topics' messages, so they go by the rules for their group, unless a rule for
// topics begins with their prefix.
func (c *Caller) OnTopic(actions Actions, name string) error {
	p := c.restricted()
	if p == nil {
		return nil
	}
	for _, prefix := range [...]string{message.RetryPrefix, message.DeadLetterPrefix} {
		owner, isOwn := strings.CutPrefix(name, prefix)
		if !isOwn {
			continue
		} else if allowed, decided := c.allowed(p, actions, Topic, name, prefix); allowed {
			return nil
		} else if decided {
			return c.denial(actions, "Topic:"+name)
		} else if actions&Pub != 0 { // consumers send failed messages back
			actions = actions&^Pub | Sub
		}
		return c.check(actions, Group, owner)
	}
	return c.check(actions, Topic, name)
}

// OnTopicOfMessage is OnTopic for a message that a request names by its offset. It logs a refusal,
// and does not tell the caller which topic it is.
func (c *Caller) OnTopicOfMessage(actions Actions, name string) error {
	if c.LogRefusal("a message by its offset", c.OnTopic(actions, name)) != nil {
		return c.denial(actions, "that message's topic")
	}
	return nil
}

// OnGroup is OnTopic for a consumer group.
func (c *Caller) OnGroup(actions Actions, name string) error { return c.check(actions, Group, name) }

// OnReplies refuses a caller that may not answer requests. A reply reaches its client whichever topic it names.
func (c *Caller) OnReplies() error {
	if c == nil {
		return nil
	}
	return c.OnTopic(Pub, c.guard.cluster+"_REPLY_TOPIC")
}

// OnCluster is OnTopic for what concerns brokers themselves.
func (c *Caller) OnCluster(actions Actions) error {
	if c == nil {
		return nil
	}
	return c.check(actions, Cluster, c.guard.cluster)
}

// OnEverything is for a request that shows or changes topics and groups which it does not name. It
// needs one action on all of both, with no exception.
func (c *Caller) OnEverything(action Actions) error {
	if p := c.restricted(); p != nil && (c.check(action, Topic, "") != nil || c.check(action, Group, "") != nil || p.denies(action, c.from)) {
		return c.denial(action, "every topic and group")
	}
	return nil
}

// AsSuper refuses all but administrators.
func (c *Caller) AsSuper() error {
	if c.restricted() != nil {
		return refusal.Forbidden.Errorf("user %s is not an administrator; use %s, or a user that was created with --super", c.Name(), Admin)
	}
	return nil
}

// AsNode refuses every user.
func (c *Caller) AsNode() error {
	if c.isUser() {
		return refusal.Forbidden.Errorf("only the cluster's nodes may ask that; give them all the same APOGEE_CLUSTER_SECRET")
	}
	return nil
}

// Sending counts messages against the user's quota, and returns how long it must wait before it sends more.
func (c *Caller) Sending(messages int) (time.Duration, error) {
	if !c.isUser() {
		return 0, nil
	}
	p := c.account.page.Load()
	return c.account.sends.Send(messages, p.SendRate, "user", p.Name)
}

// LogRefusal notes that the caller has been denied a request, unless err is nil. It returns err.
func (c *Caller) LogRefusal(request string, err error) error {
	if c != nil && err != nil {
		c.guard.LogRefusal(c.Name(), c.from, request, err)
	}
	return err
}

// LogChange notes that a user has been let ask for an administrative change. What a node passes on
// has been noted by that node.
func (c *Caller) LogChange(request string, facts ...any) {
	if c.isUser() {
		c.guard.log.Info("administrative change", append([]any{"user", c.Name(), "from", c.from, "request", request}, facts...)...)
	}
}

type callerKey struct{}

// With returns a context that carries the caller.
func (c *Caller) With(ctx context.Context) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerOf returns the one that a context carries.
func CallerOf(ctx context.Context) *Caller {
	c, _ := ctx.Value(callerKey{}).(*Caller)
	return c
}

package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/wire"
)

const (
	operatorPoll = 100 * time.Millisecond
	// leaderWait is how long an order waits out an election.
	leaderWait = 5 * time.Second
	joinWait   = 10 * time.Second
)

var errNotJoined = errors.New("no copy")

// A target is a copy that an operator has named.
type target struct {
	group GroupStatus
	CopyStatus
}

// find returns the copies that go by a node's name, an address or a host, one for each group.
func (o *Operator) find(ctx context.Context, name string) ([]target, error) {
	groups, err := o.Status(ctx)
	if err != nil {
		return nil, err
	}
	return findIn(groups, name)
}

func findIn(groups []GroupStatus, name string) (targets []target, err error) {
	name = strings.ToLower(strings.TrimSpace(name))
	for _, g := range groups {
		copies := slices.Clone(g.Copies)
		for node := range g.roster.Standing {
			if !slices.ContainsFunc(copies, func(c CopyStatus) bool { return c.Node == node }) {
				copies = append(copies, CopyStatus{Node: node, Role: "none", State: "down"})
			}
		}
		copies = slices.DeleteFunc(copies, func(c CopyStatus) bool {
			host, _, _ := net.SplitHostPort(c.Node)
			return c.Node != name && c.Address != name && host != name
		})
		if len(copies) > 1 {
			return nil, fmt.Errorf("%s has several copies on %s; name one with its port, such as %s", g.Name, name, copies[0].Node)
		} else if len(copies) == 1 && copies[0].Role == "rocketmq" {
			return nil, fmt.Errorf("%s is a RocketMQ broker; manage it with mqadmin", copies[0].Address)
		} else if len(copies) == 1 {
			targets = append(targets, target{g, copies[0]})
		}
	}
	if len(targets) > 0 {
		return targets, nil
	}
	return nil, fmt.Errorf("%w is on %s; apogee cluster status lists the nodes. Start it first if it is new, so that it joins as a slave", errNotJoined, name)
}

func (o *Operator) findOne(ctx context.Context, name string) (target, error) {
	targets, err := o.find(ctx, name)
	if len(targets) > 1 {
		return target{}, fmt.Errorf("%s has copies of %d broker groups; choose one with --broker-name, such as %s", name, len(targets), targets[0].group.Name)
	} else if err != nil {
		return target{}, err
	}
	return targets[0], nil
}

// await polls one group until check has nothing more to wait for, or fails.
func (o *Operator) await(ctx context.Context, t target, check func(GroupStatus, CopyStatus) (waiting string, err error)) error {
	one := Operator{Groups: Groups{Pool: o.Pool, NameServers: o.NameServers}, Group: t.group.Name}
	for _, c := range t.group.Copies {
		one.known = append(one.known, c.Address)
	}
	for said := ""; ; {
		waiting := "for a copy to answer"
		if groups, err := one.Status(ctx); err == nil {
			var own CopyStatus
			if at := slices.IndexFunc(groups[0].Copies, func(c CopyStatus) bool { return c.Node == t.Node }); at >= 0 {
				own = groups[0].Copies[at]
			}
			if waiting, err = check(groups[0], own); waiting == "" || err != nil {
				return err
			}
		}
		if waiting != said && o.Progress != nil {
			o.Progress(t.group.Name + ": waiting " + waiting)
		}
		said = waiting
		select {
		case <-time.After(operatorPoll):
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting %s; what %s has recorded still goes ahead, so see apogee cluster status", waiting, t.group.Name)
		}
	}
}

// give has a group's leader record an order, and waits until done has nothing more to wait for.
func (o *Operator) give(ctx context.Context, t target, order cluster.Order, done func(GroupStatus, CopyStatus) string) error {
	given, began := false, time.Now()
	order.Node = t.Node
	return o.await(ctx, t, func(g GroupStatus, c CopyStatus) (string, error) {
		late := time.Since(began) > leaderWait
		switch {
		case g.leader == nil && !given && late:
			return "", fmt.Errorf("%s has no leader; bring back its master or most of its voters, or use apogee cluster promote", g.Name)
		case g.leader == nil:
			return "for a leader", nil
		case given:
			return done(g, c), nil
		}
		_, err := o.Pool.Call(ctx, g.leader.Address, cluster.Call(cluster.OrderCall, g.Name, order))
		if given = err == nil; given || remote.Refused(err, wire.ServiceNotAvailable) && !late {
			return "for the change", nil
		}
		return "", err
	})
}

// Add gives a node a vote in each group that it has a copy of, or lets a removed one back.
// It returns the groups' names.
func (o *Operator) Add(ctx context.Context, node string, asSlave bool) ([]string, error) {
	if err := o.awaitJoined(ctx, node); err != nil {
		return nil, err
	}
	return o.each(ctx, node, cluster.Order{Verb: cluster.Add, Slave: asSlave}, func(_ GroupStatus, c CopyStatus) string {
		if c.State == "" || c.State == "down" || c.State == "ok" && (asSlave || c.Role != "slave" && c.Role != "learner") {
			return "" // one that is down takes its place when it starts
		}
		return "for the copy to catch up"
	})
}

// awaitJoined gives a node that has just been started the time to join. In mutual backup it joins
// its groups one by one, and must not get a vote in only the first.
func (o *Operator) awaitJoined(ctx context.Context, node string) error {
	for began := time.Now(); ; {
		err := o.checkJoined(ctx, node)
		if !errors.Is(err, errNotJoined) || time.Since(began) > joinWait {
			return err
		}
		select {
		case <-time.After(operatorPoll):
		case <-ctx.Done():
			return err
		}
	}
}

func (o *Operator) checkJoined(ctx context.Context, node string) error {
	groups, err := o.Status(ctx)
	if err != nil {
		return err
	}
	targets, err := findIn(groups, node)
	if err != nil {
		return err
	}
	// Only in mutual backup do groups share the names of nodes.
	besideIt := func(c CopyStatus) bool {
		return slices.ContainsFunc(targets[0].group.Copies, func(other CopyStatus) bool { return other.Node == c.Node })
	}
	for _, g := range groups {
		if slices.ContainsFunc(g.Copies, besideIt) && !slices.ContainsFunc(targets, func(t target) bool { return t.group.Name == g.Name }) {
			return fmt.Errorf("%w of %s is on %s, and the node's log says why; to add it to one group alone, give --broker-name", errNotJoined, g.Name, node)
		}
	}
	return nil
}

// Remove takes a node out of each group that it has a copy of, and returns their names.
func (o *Operator) Remove(ctx context.Context, node string) ([]string, error) {
	return o.each(ctx, node, cluster.Order{Verb: cluster.Remove}, func(_ GroupStatus, c CopyStatus) string {
		if c.Role == "" || c.Role == "none" {
			return ""
		}
		return "for the copy to be removed"
	})
}

func (o *Operator) each(ctx context.Context, node string, order cluster.Order, done func(GroupStatus, CopyStatus) string) (names []string, err error) {
	targets, err := o.find(ctx, node)
	for _, t := range targets {
		if order.Verb != cluster.Remove || t.Role != "none" {
			err = o.give(ctx, t, order, done)
		}
		if err != nil {
			break
		}
		names = append(names, t.group.Name)
	}
	return names, err
}

// Transfer has a copy lead its group, with no loss, and returns the group's name.
func (o *Operator) Transfer(ctx context.Context, node string) (string, error) {
	t, err := o.findOne(ctx, node)
	if err != nil {
		return "", err
	}
	return t.group.Name, o.give(ctx, t, cluster.Order{Verb: cluster.Transfer}, leads)
}

func leads(g GroupStatus, c CopyStatus) string {
	changing := slices.ContainsFunc(g.roster.Members, func(m replica.Member) bool { return m.Voter && !m.MeantToVote })
	if g.leader == nil || g.leader.Address != c.Address || c.State != "ok" || changing {
		return "for the copy to lead"
	}
	return ""
}

// Promote makes a copy its group's master: by Transfer if the group has one, and otherwise by
// force. It returns the group's name, and whether it was by force.
func (o *Operator) Promote(ctx context.Context, node string, p cluster.Promotion) (name string, forced bool, err error) {
	if _, _, err := net.SplitHostPort(node); err == nil { // it may be in no route
		o.known = append(o.known, node)
	}
	t, err := o.findOne(ctx, node)
	switch {
	case err != nil:
		return "", false, err
	case t.group.leader != nil && t.Role != "none":
		return t.group.Name, false, o.give(ctx, t, cluster.Order{Verb: cluster.Transfer}, leads)
	case t.State == "down":
		return "", false, fmt.Errorf("%s is down; start it, or promote another copy", t.Node)
	}
	if _, err := o.Pool.Call(ctx, t.Address, cluster.Call(cluster.PromoteCall, t.group.Name, p)); err != nil {
		return "", false, err
	}
	return t.group.Name, true, o.await(ctx, t, func(g GroupStatus, c CopyStatus) (string, error) { return leads(g, c), nil })
}

package sim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/cluster/control"
	"github.com/apogee/apogee/internal/relay"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/wire"
)

// Once the faults stop, these are the times within which each of the following must come about.
const (
	writeLimit   = 10 * time.Second // every group takes a write
	catchUpLimit = 20 * time.Second // and then every copy has caught up and has its vote
	routeLimit   = 5 * time.Second  // and then every name server gives the true leader
)

func (f *fleet) status() (groups []control.GroupStatus) {
	f.wait(func() { groups, _ = f.operator.Status(f.ctx) })
	return groups
}

// statusOf returns what the copy at an address says of itself, or an empty status.
func (f *fleet) statusOf(address string) *replica.Status {
	var report cluster.Report
	f.wait(func() {
		ctx, cancel := context.WithTimeout(f.ctx, time.Second/4)
		defer cancel()
		report, _ = remote.Ask[cluster.Report](ctx, f.operator.Pool, address, remote.Request{Code: wire.ClusterCall, Fields: []string{"call", "status"}})
	})
	return cmp.Or(report.Status, new(replica.Status))
}

// leadingTerm returns the term in which the copy at an address says that it leads, or 0.
func (f *fleet) leadingTerm(address string) uint64 {
	if status := f.statusOf(address); status.Leading {
		return status.Term
	}
	return 0
}

// leader returns nil if a group has none.
func (f *fleet) leader(g *brokerGroup) (leader *machine) {
	var highest uint64
	for _, m := range f.brokers {
		if m.life != nil && !m.life.paused {
			if term := f.leadingTerm(m.at(g.port)); term > highest {
				leader, highest = m, term
			}
		}
	}
	return leader
}

// healthy reports whether every copy is a member that has caught up.
func (f *fleet) healthy() bool {
	for _, m := range f.machines() {
		if m.life == nil || m.life.server == nil {
			return false
		}
		select {
		case <-m.life.server.Failed():
			m.stop() // which says why
			f.require(false, ErrProgress, "%v stopped by itself", m)
		default:
		}
		if !m.life.server.Ready() {
			return false
		}
	}
	groups := f.status()
	return len(groups) == len(f.groups) && !slices.ContainsFunc(groups, func(g control.GroupStatus) bool {
		return len(g.Copies) != len(f.brokers) || slices.ContainsFunc(g.Copies, func(c control.CopyStatus) bool {
			return c.State != "ok" || c.Problem != "" || c.Role == "none" || c.Role == "learner"
		})
	})
}

// mend ends every fault.
func (f *fleet) mend() {
	f.heal()
	for _, m := range f.machines() {
		m.trap = ""
		m.resume()
	}
	f.startAll()
}

// settle ends every fault, and checks that the cluster recovers in time.
func (f *fleet) settle() {
	f.mend()
	f.log("== the faults stop")
	began := time.Now()
	for _, g := range f.groups {
		f.await(writeLimit, "taking a write in "+g.name, func() bool {
			leader := f.leader(g)
			if leader == nil {
				return false
			}
			c := f.callerOf(g, leader)
			defer c.hangUp()
			return c.send(c.newMessage(g.orders), live) != nil
		})
	}
	f.Counts[fmt.Sprintf("recoveries with a write within %2d s", time.Since(began)/time.Second+1)]++
	f.await(catchUpLimit, "catching up", f.healthy)
	f.await(routeLimit, "the routes' converging", func() bool {
		return !slices.ContainsFunc(f.groups, func(g *brokerGroup) bool {
			leader := f.leader(g)
			return leader == nil || slices.ContainsFunc(f.operator.NameServers, func(nameServer string) bool {
				return f.routeAt(nameServer, g)[0] != leader.at(g.port)
			})
		})
	})
}

// audit ends the traffic, and compares every copy with the model.
func (f *fleet) audit() {
	f.hold()
	f.strict = false
	f.sleep(maxTimer + time.Second)
	f.judgePops(false)
	f.drainJobs()
	// A flipped bit that the audit is the first to meet has that copy replaced, and read again.
	for tries := 0; !f.auditCopies(); tries++ {
		f.require(f.flipped && tries < 2, ErrProgress, "a copy that has caught up cannot be read")
		f.heal()
		f.sleep(2 * time.Second)
		f.settle()
	}
	f.judgePops(true)
	for _, m := range f.model.sorted() {
		f.require(m.found != nil || m.states != live, ErrLost, "message %v is not in %s", m, m.topic.name)
	}
	for _, g := range f.groups {
		for _, p := range g.promises {
			q := p.topic.queues[0]
			f.require(p.offset < q.end() && q.seen[p.offset].is(p.sent), ErrLost, "message %v is not at %d in %v, as was promised", p.sent, p.offset, q)
		}
	}
}

// auditCopies parts the nodes, so that each answers from its own disk. It reports whether all did.
func (f *fleet) auditCopies() bool {
	f.await(catchUpLimit, "catching up", f.healthy)
	f.sleep(500 * time.Millisecond) // for the news of the last commit
	for _, m := range f.brokers {
		f.part([]*machine{m}, f.brokers)
	}
	f.sleep(relay.Patience + 2*time.Second)
	for _, g := range f.groups {
		var ends [][]int64
		for _, m := range f.brokers {
			own := f.callerOf(g, m).auditCopy()
			if ends = append(ends, own); own == nil {
				return false
			}
			f.require(slices.Equal(own, ends[0]), ErrLost, "the queues of %s end at %v on %v, and at %v on %v", g.name, ends[0], f.brokers[0], own, m)
			f.Counts["copies audited"]++
		}
	}
	return true
}

// auditCopy returns the ends of the queues, or nil.
func (c *caller) auditCopy() (ends []int64) {
	for _, q := range c.group.queues() {
		end, ok := c.readAll(q)
		if !ok {
			return nil
		}
		c.require(end == q.end(), ErrLost, "%v ends at %d on %s, and reached %d before", q, end, c.address, q.end())
		ends = append(ends, end)
	}
	offset, answered := c.offset()
	if !answered || !c.auditPops() {
		return nil
	}
	c.judgeOffset(offset)
	for _, name := range c.group.created {
		result, reply := c.call("look for "+name, wire.PullMessage, pullFields(auditor, newQueue(name), 0, 1), nil, wire.PullNotFound, wire.TopicNotExist)
		c.require(result == succeeded && reply.Code == wire.PullNotFound, ErrLost, "topic %s is not on %s", name, c.address)
	}
	return ends
}

func (c *caller) readAll(q *queue) (end int64, ok bool) {
	for next := int64(0); ; {
		reply := c.pull(q, next, 1024)
		if reply == nil {
			return 0, false
		}
		first, end, read := c.number(reply, "minOffset"), c.number(reply, "maxOffset"), int64(len(c.records(reply)))
		c.require(read > 0 || next < first || next == end, ErrLost, "%v has nothing at %d on %s, and ends at %d", q, next, c.address, end)
		c.require(first <= q.end(), ErrLost, "%v starts at %d, and was read only up to %d", q, first, q.end())
		if next = max(next+read, first); next >= end {
			return end, true
		}
	}
}

// forgive has the model give up what a promotion by force may lose: all that the copy to be
// promoted does not show, but for sends that a sync master has answered with success.
func (f *fleet) forgive(heir *machine) (atRisk []promise) {
	g, c := f.groups[0], f.callerOf(f.groups[0], heir)
	defer c.hangUp()
	f.forgivePops()
	for _, q := range g.queues() {
		var end int64
		f.await(writeLimit, "reading a slave", func() (ok bool) {
			end, ok = c.readAll(q)
			return ok
		})
		for _, m := range q.seen[end:] {
			if m.found = nil; m.twinOf != nil {
				m.twinOf.spares++
			}
		}
		q.seen, q.first = q.seen[:end], 0
	}
	for _, m := range f.model.sorted() {
		if m.found == nil {
			m.states |= void
		}
	}
	g.promises = slices.DeleteFunc(g.promises, func(p promise) bool {
		lapses := !p.copied && p.offset >= p.topic.queues[0].end()
		if lapses {
			atRisk = append(atRisk, p)
		}
		return lapses
	})
	for offset := range g.brief.cursors[0].passed + 1 {
		g.doubtful = append(g.doubtful, offset)
	}
	g.created, g.locks = nil, [len(lockers)]hold{}
	f.promotions++
	return atRisk
}

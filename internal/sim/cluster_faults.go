package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/cluster/control"
)

// electionTime is long enough for most elections.
const electionTime = 2 * time.Second

var errNotEverywhere = errors.New("some groups were not found")

// mishap makes one fault. Most leave something broken or half mended for the next.
func (f *fleet) mishap() {
	choices := []func(){
		f.killLeader, f.killLeaders, f.partition, f.partition, f.partition, f.badNetwork, f.pauseLeader, f.stallLeader,
		f.blackout, f.cutBetweenPauses, f.loseMajority, f.nameServerOutage, f.lateRegistration, f.changeMembers, f.changeMembers,
	}
	switch {
	case f.flipped: // losing another disk could lose the only good copy
	case f.hasVoters():
		choices = append(choices, f.harmDisk, f.harmDisk, f.harmDisk, f.fallBehind, f.fallBehind, f.ambush, f.ambush, f.cutTruncation, f.cutTruncation, f.forceVoter)
	default:
		choices = append(choices, f.harmDisk, f.harmDisk, f.fallBehind, f.promote, f.promote, f.promote, f.promote, f.promote, f.promote)
	}
	if f.options.mishap != nil {
		choices = []func(){func() { f.options.mishap(f) }}
	}
	pick(f, choices...)()
	if !f.oneIn(4) {
		f.mend()
	}
}

// victim returns the leader of some group, or any broker if that has none.
func (f *fleet) victim() *machine {
	if leader := f.leader(pick(f, f.groups...)); leader != nil {
		return leader
	}
	return pick(f, f.brokers...)
}

// others returns the other brokers, shuffled.
func (f *fleet) others(m *machine) []*machine {
	others := slices.DeleteFunc(slices.Clone(f.brokers), func(other *machine) bool { return other == m })
	f.random.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	return others
}

func (f *fleet) cut(from, to []*machine) {
	f.log("%v cannot send to %v", from, to)
	for _, a := range from {
		for _, b := range to {
			if a != b {
				f.network.Cut(a.ip, b.ip)
			}
		}
	}
}

func (f *fleet) part(some, others []*machine) {
	f.cut(some, others)
	f.cut(others, some)
}

func (f *fleet) heal() {
	f.log("the network heals")
	f.network.Heal()
	f.network.Delay(f.latency)
}

func (f *fleet) killLeader() {
	f.count("leaders killed")
	f.victim().crash()
	f.idle(2 * electionTime)
}

func (f *fleet) killLeaders() {
	f.count("three leaders killed in a row")
	for range 3 {
		m := f.victim()
		m.crash()
		f.idle(electionTime / 2)
		m.start()
		f.poll(2*electionTime, func() bool { return f.leader(f.groups[0]) != nil })
		f.idle(300 * time.Millisecond)
	}
}

func (f *fleet) partition() {
	m := f.victim()
	if f.oneIn(4) {
		m = pick(f, f.brokers...)
	}
	one, rest := []*machine{m}, f.others(m)
	half := len(rest) / 2
	switch f.below(6) {
	case 0:
		f.count("partitions: isolated")
		f.part(one, f.machines())
		f.network.Cut(m.ip, outsideIP)
		f.network.Cut(outsideIP, m.ip)
	case 1:
		f.count("partitions: from peers but not clients")
		f.part(one, rest)
	case 2:
		f.count("partitions: halved")
		f.part(append(one, rest[half+1:]...), rest[:half+1])
	case 3:
		f.count("partitions: bridged")
		f.part(append(one, rest[half+1:]...), rest[:half])
	case 4:
		f.count("partitions: one way")
		f.cut(one, rest)
	default:
		f.count("partitions: one way")
		f.cut(rest, one)
	}
	f.idle(3 * electionTime)
}

func (f *fleet) badNetwork() {
	f.count("spells of delay and resets")
	for range 6 {
		delay, m := pick(f, 0, 20*time.Millisecond, 150*time.Millisecond, 600*time.Millisecond), pick(f, f.machines()...)
		f.log("the delay is %v, and %v's connections are reset", delay, m)
		f.network.Delay(delay)
		f.network.Reset(m.ip)
		f.idle(time.Second)
	}
}

func (f *fleet) pauseLeader() {
	f.count("leaders paused")
	m := f.victim()
	m.pause()
	f.sleep(electionTime / 2)
	f.idle(2 * electionTime)
	m.resume()
}

func (f *fleet) stallLeader() {
	f.count("leaders' disks stalled")
	m := f.victim()
	m.stallDisk()
	f.idle(3 * electionTime)
	m.resume()
}

func (f *fleet) blackout() {
	f.count("power cuts on every node")
	for _, m := range f.machines() {
		m.cutPower()
	}
	for _, m := range append(f.others(nil), f.nameServers...) {
		f.idle(time.Second / 2)
		m.start()
	}
}

// cutBetweenPauses has a node forget what it has not synced, while others depend on its word.
func (f *fleet) cutBetweenPauses() {
	f.count("power cuts between pauses")
	leader := f.victim()
	rest := f.others(leader)
	laggards, witnesses := rest[:len(rest)/2], rest[len(rest)/2:]
	for _, m := range laggards {
		m.pause()
		f.cut([]*machine{leader}, []*machine{m})
	}
	f.idle(time.Second)
	leader.pause()
	witnesses[0].cutPower()
	witnesses[0].start()
	for _, m := range laggards {
		m.resume()
	}
	f.sleep(2 * electionTime)
}

func (f *fleet) loseMajority() {
	f.count("majorities lost")
	for _, m := range f.others(nil)[:len(f.brokers)/2+1] {
		m.crash()
		f.idle(time.Second / 2)
	}
	f.idle(3 * electionTime)
}

func (f *fleet) nameServerOutage() {
	down := f.nameServers
	if f.oneIn(2) {
		f.count("name servers restarted")
		down = []*machine{pick(f, down...)}
	} else {
		f.count("outages of all name servers")
	}
	for _, m := range down {
		m.crash()
	}
	if f.oneIn(2) {
		f.victim().crash()
	}
	f.idle(2 * electionTime)
}

// lateRegistration holds back what a leader tells name servers until it has been replaced.
func (f *fleet) lateRegistration() {
	f.count("late registrations")
	m := f.victim()
	f.cut([]*machine{m}, f.nameServers)
	f.idle(time.Second)
	m.pause()
	f.sleep(electionTime + time.Second/2)
	f.heal()
	f.idle(time.Second)
	leader := f.leader(f.groups[0])
	for _, nameServer := range f.nameServers {
		if leader != nil && m.life != nil && m.life.paused && nameServer.life != nil && nameServer != m {
			f.await(routeLimit, "dropping a deposed leader from a route", func() bool {
				return f.routeAt(nameServer.at(nameServer.config.NamesrvPort), f.groups[0])[0] != m.at(f.groups[0].port)
			})
		}
	}
}

// operate gives an operator's order, and reports whether it was carried out in time.
func (f *fleet) operate(name string, m *machine, order func(ctx context.Context, node string) error) bool {
	var err error
	f.log("the operator says: %s %v", name, m)
	f.wait(func() {
		ctx, cancel := context.WithTimeout(f.ctx, 3*electionTime)
		defer cancel()
		err = order(ctx, m.ip.String())
	})
	f.log("%s %v: %v", name, m, err)
	return err == nil
}

// meanwhile starts a fault that costs no disk, and returns what waits for its end.
func (f *fleet) meanwhile() (await func()) {
	fault, done := pick(f, f.killLeader, f.killLeaders, f.partition, f.partition, f.pauseLeader, f.badNetwork, f.blackout), false
	f.act(func() {
		f.idle(time.Second)
		fault()
		done = true
	})
	return func() { f.await(time.Minute, "the other fault", func() bool { return done }) }
}

// changeMembers moves the leadership, or removes a node and brings it back, amid another fault.
func (f *fleet) changeMembers() {
	f.count("changes of members amid faults")
	m, awaitOther := pick(f, f.brokers...), f.meanwhile()
	f.idle(time.Second)
	o, transfers := &control.Operator{Groups: control.Groups{Pool: f.operator.Pool, NameServers: f.operator.NameServers}}, f.oneIn(3)
	if transfers {
		o.Group = f.groups[0].name
		f.operate("transfer to", m, func(ctx context.Context, node string) error { _, err := o.Transfer(ctx, node); return err })
	} else {
		f.operate("remove", m, func(ctx context.Context, node string) error { _, err := o.Remove(ctx, node); return err })
	}
	awaitOther()
	f.mend()
	f.sleep(time.Second) // for an order that was held up
	if !transfers {
		f.await(catchUpLimit, "adding a node again", func() bool {
			return !f.hasVoters() && f.leader(f.groups[0]) == m || f.operate("add", m, func(ctx context.Context, node string) error {
				names, err := o.Add(ctx, node, !f.hasVoters())
				if err == nil && len(names) < len(f.groups) {
					return errNotEverywhere
				}
				return err
			})
		})
	}
}

func (f *fleet) rollingRestart() {
	f.count("rolling restarts")
	f.mastersUse = true
	f.sleep(2 * time.Second)
	f.strict = true
	for _, m := range f.others(nil) {
		m.stop()
		f.idle(time.Second)
		m.start()
		f.await(catchUpLimit, "catching up", f.healthy)
	}
}

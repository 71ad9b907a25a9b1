package sim

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/sim/memdisk"
)

// These faults cost a copy its data. No group survives that on many at once, so each starts from a
// healthy cluster and ends with one.

// expendable returns a node whose disk its groups can do without.
func (f *fleet) expendable() *machine {
	if f.hasVoters() {
		return pick(f, f.brokers...)
	}
	return f.others(f.master())[0]
}

func (f *fleet) master() (m *machine) {
	f.await(writeLimit, "finding the leader", func() bool {
		m = f.leader(f.groups[0])
		return m != nil
	})
	return m
}

func (m *machine) wipe() {
	m.count("disks emptied")
	m.crash()
	old := m.disk
	if m.disk = memdisk.New(m.options.Seed); m.options.Refill != nil {
		var others []*memdisk.Disk
		for _, other := range m.others(m) {
			others = append(others, other.disk)
		}
		m.disk = m.options.Refill(old, others)
	}
}

// backUp returns what puts the disk back as it is now, once the others know that it has had more.
func (m *machine) backUp() (restore func()) {
	older := m.disk.CutPower(m.options.Seed, 1)
	m.idle(2 * time.Second)
	m.settle()
	m.sleep(time.Second)
	return func() {
		m.count("disks put back to an older copy")
		m.crash()
		m.disk = older
	}
}

func (m *machine) flipBit() {
	m.count("bits flipped")
	m.crash()
	m.flipped = true
	path := DataDir + "/" + pick(m, "log", "log", "log", "log", "index", "identity")
	if names, _ := m.disk.List(path); len(names) > 0 {
		path += "/" + pick(m, names...)
	}
	content := bytes.TrimRight(readFile(m.disk, path), "\x00")
	if len(content) == 0 {
		return
	}
	at := m.below(len(content))
	m.log("%v: byte %d of %d in %s", m, at, len(content), path)
	file, err := m.disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err == nil {
		_, err = file.WriteAt([]byte{content[at] ^ 1<<m.below(8)}, int64(at))
		err = errors.Join(err, file.Sync())
	}
	if err != nil {
		m.t.Error(err)
	}
}

func readFile(d *memdisk.Disk, path string) (content []byte) {
	if file, err := d.Open(path); err == nil {
		content, _ = io.ReadAll(file) // memory does not fail
	}
	return content
}

// spring starts a machine, and cuts its power in the middle of a chore if it comes to that.
func (m *machine) spring(chore string, operations int) {
	m.trap, m.fuse = chore, m.below(operations)
	m.start()
	m.poll(2*electionTime, func() bool { return m.trap == "" })
}

func (f *fleet) harmDisk() {
	f.settle()
	m := f.expendable()
	switch f.below(3) {
	case 0:
		m.wipe()
		m.start()
		f.meanwhile()()
	case 1:
		m.backUp()()
	default:
		m.flipBit()
	}
	if f.idle(electionTime); f.flipped && f.oneIn(2) {
		m.spring(settingAside, 12)
	}
	m.start()
	f.sleep(time.Second)
	f.settle()
}

// ambush leaves the last messages on a majority, of which one loses its disk and the rest go down.
// If that one voted, those that are up would elect a leader that lacks them.
func (f *fleet) ambush() {
	f.ambushWith(pick(f, (*machine).backUp, func(m *machine) func() { return m.wipe }))
}

func (f *fleet) ambushWith(prepare func(*machine) (harm func())) {
	f.settle()
	f.count("ambushes")
	m := pick(f, f.brokers...)
	harm := prepare(m)
	rest := f.others(m)
	laggards, knowing := rest[:len(rest)/2], rest[len(rest)/2:]
	f.part(laggards, append([]*machine{m}, knowing...))
	f.sleep(electionTime + time.Second)
	for _, other := range knowing {
		other.cutPower()
	}
	harm()
	f.heal()
	m.start()
	f.sleep(2 * electionTime)
	f.settle()
}

// cutTruncation gives a leader a tail that it has to drop, and cuts its power as it does.
func (f *fleet) cutTruncation() {
	m := f.victim()
	f.part([]*machine{m}, f.brokers)
	f.sleep(electionTime + time.Second/2)
	f.heal()
	m.spring(truncation, 4)
}

// leap puts every clock forward, and gives retention the time to notice.
func (f *fleet) leap(d time.Duration) {
	f.hold()
	f.log("the clocks leap by %v", d)
	f.skew.Add(int64(d))
	for _, g := range f.groups {
		g.locks = [len(lockers)]hold{}
	}
	f.held = false
	f.sleep(5*time.Second + time.Second/2)
}

// fallBehind keeps a copy away until retention has taken what it needs.
func (f *fleet) fallBehind() {
	f.settle()
	f.count("copies left behind")
	m := f.expendable()
	if f.oneIn(2) {
		f.sleep(3 * time.Second)
		f.leap(2 * time.Minute)
		m.wipe()
	} else {
		m.crash()
		f.sleep(electionTime)
		f.leap(2 * time.Minute)
		f.leap(61 * time.Minute)
	}
	switch f.below(4) {
	case 0:
		m.spring(receiving, 12)
	case 1:
		m.spring(installing, 10)
	case 2:
		awaitOther := f.meanwhile()
		f.idle(time.Second)
		m.start()
		awaitOther()
	}
	f.settle()
}

// promote replaces a master that has died, and then brings that one back.
func (f *fleet) promote() {
	f.settle()
	f.count("promotions")
	old := f.master()
	slaves := f.others(old)
	if !f.oneIn(3) { // so that the master has something of its own
		f.part([]*machine{old}, slaves[f.below(len(slaves)):])
		f.idle(2 * time.Second)
	}
	if f.oneIn(4) {
		old.wipe()
		old.start() // it must not lead
		f.replace(slaves, nil, false)
	} else {
		old.crash()
		f.replace(slaves, []*machine{old}, false)
	}
}

// forceVoter promotes a voter whose majority is down, and then brings that back.
func (f *fleet) forceVoter() {
	if f.shape == mutualBackup {
		return
	}
	f.settle()
	f.count("promotions of a voter")
	all := f.others(nil)
	left, lost := all[:len(all)/2], all[len(all)/2:]
	f.part(left, lost)
	f.idle(2 * electionTime)
	for _, m := range lost {
		m.crash()
	}
	f.replace(left, lost, true)
}

// replace promotes the best of the copies that are left. Those that are down have their disks.
func (f *fleet) replace(left, down []*machine, force bool) {
	f.hold()
	f.sleep(clientTimeout) // by when the others have given up on the requests that they were passing on
	f.heal()
	f.sleep(time.Second / 2)
	// The operator promotes the one that has most.
	heir, most := left[0], replica.Mark{}
	for _, m := range left {
		if status := f.statusOf(m.at(f.groups[0].port)); status.Last.After(most) {
			heir, most = m, status.Last
		}
	}
	atRisk := f.forgive(heir)
	f.await(writeLimit, "a promotion", func() bool {
		return f.operate("promote", heir, func(ctx context.Context, node string) error {
			_, _, err := f.operator.Promote(ctx, node, cluster.Promotion{Force: force})
			return err
		})
	})
	f.held = false
	f.idle(2 * time.Second)
	if len(down) > 0 && f.oneIn(2) {
		down[0].spring(rewinding, 8)
	}
	if f.settle(); len(down) > 0 {
		f.judgeAbandoned(down, heir, atRisk)
	}
}

// judgeAbandoned checks that the copies which return have saved each acknowledged message that the
// new master lacks.
func (f *fleet) judgeAbandoned(returned []*machine, heir *machine, atRisk []promise) {
	var saved []byte
	for _, old := range returned {
		names, _ := old.disk.List(DataDir)
		for _, name := range names {
			if strings.HasPrefix(name, "superseded-") { // its whole directory
				return
			} else if strings.HasPrefix(name, "abandoned-") {
				saved = append(saved, readFile(old.disk, DataDir+"/"+name)...)
			}
		}
	}
	c := f.callerOf(f.groups[0], heir)
	defer c.hangUp()
	for _, q := range c.group.queues() {
		f.await(writeLimit, "reading the new master", func() bool { _, ok := c.readAll(q); return ok })
	}
	for _, p := range atRisk {
		if p.found == nil {
			body := base64.StdEncoding.EncodeToString([]byte(p.body))
			f.require(bytes.Contains(saved, []byte(body)), ErrLost, "message %v is neither on the new master nor saved by the old", p.sent)
			f.Counts["abandoned messages checked"]++
		}
	}
}

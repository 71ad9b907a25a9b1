package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/store"
	"github.com/apogee/apogee/internal/wire"
)

const (
	seekInterval = 250 * time.Millisecond
	// AskTimeout is how long a copy is given to answer a question.
	AskTimeout = time.Second
	// A leader that misses a member asks this often whether that one has been promoted.
	leaderSurveyInterval = 5 * time.Second
	// A copy that finds no leader says so after this long: elections are quicker.
	quietTime = 3 * time.Second
	// A slave drops out of the routes for a moment now and then, so one look does not prove that there is none.
	foundingSurveys = 3
)

// A survey is what a group's other copies say of themselves.
type survey struct {
	reports []Report // of those that answer
	silent  []string // members and peers that do not
	unheard []string // others that do not, though a name server lists them
	// informed says that a name server has listed the copies, or the settings do.
	informed   bool
	stranger   string   // a broker of another kind that has the name
	masters    []string // that name servers list
	listedTerm uint64   // the highest of a silent one, once noteListedEpochs has asked
}

func (c *Copy) survey(ctx context.Context, roster *replica.Roster) (s survey) {
	var known, listed []string
	for _, m := range slices.Concat(c.Peers, roster.Members) {
		if m.Address != "" && m.Address != c.Self.Address && !slices.Contains(known, m.Address) {
			known = append(known, m.Address)
		}
	}
	if s.informed = len(c.Peers) > 0; !s.informed {
		brokers, err := c.Pool.Brokers(ctx, c.NameServers)
		s.informed, listed = err == nil, remote.Addresses(brokers[c.Name])
		for _, listing := range brokers[c.Name] {
			s.masters = append(s.masters, listing.Addresses[0])
		}
	}
	listed = slices.DeleteFunc(listed, func(address string) bool { return address == c.Self.Address || slices.Contains(known, address) })
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	for i, answer := range remote.AskAll[Report](ctx, c.Pool, slices.Concat(known, listed), Call(StatusCall, c.Name, nil)) {
		switch {
		case answer.Err == nil:
			answer.Value.Address = answer.Address
			s.reports = append(s.reports, answer.Value)
		case remote.Refused(answer.Err, wire.NotSupported):
			s.stranger = answer.Address
		case i < len(known):
			s.silent = append(s.silent, answer.Address)
		default:
			s.unheard = append(s.unheard, answer.Address)
		}
	}
	return s
}

// leader returns the report of the copy that leads in the highest term, or nil.
func (s *survey) leader() (leader *Report) {
	for i, r := range s.reports {
		if r.Status != nil && r.Status.Leading && (leader == nil || r.Status.Term > leader.Status.Term) {
			leader = &s.reports[i]
		}
	}
	return leader
}

// only leaves the reports of one lineage. It returns the address of a copy of another that may lead.
func (s *survey) only(lineage uint64) (rival string) {
	s.reports = slices.DeleteFunc(s.reports, func(r Report) bool {
		if !r.HasLog() || r.Status.Roster.Lineage == lineage {
			return false
		} else if r.Status.Roster.Votes(r.Status.ID) {
			rival = r.Address
		}
		return true
	})
	return rival
}

// A seeker finds a copy its place whenever it has none, for one running store.
type seeker struct {
	*Copy
	s *store.Store

	permitted bool
	surveyed  time.Time
	lost      time.Time // since when it has had no place
	tidied    bool
	elder     string // a copy that has been seen with data while this one is empty
	foundNone int    // surveys that have not
}

func (k *seeker) step(ctx context.Context) {
	status := k.s.Replica().Status()
	self := status.Roster.Find(status.ID)
	switch {
	case !status.Replayed || k.leaving.Load() || status.Last.Index > 0 && status.Roster.Lineage == 0 && status.Leader != 0:
		return
	case status.Leading:
		k.checkRank(ctx, status)
		return
	case status.Behind != 0:
		k.report(ctx, k.copyFiles(ctx, k.mesh.Address(status.Behind)))
		return
	case k.s.Damage() != nil:
		k.report(ctx, k.replaceDamaged(ctx, status))
		return
	case k.permitted && status.Leader != 0 && (self == nil || k.described(status.Roster, self)) && !k.exiled.Load():
		k.lost = time.Time{}
		k.complain(nil)
		k.tidy(self)
		return
	}
	if k.lost.IsZero() {
		k.lost = time.Now()
	}
	// A voter that has a place leaves a missing leader to the election, at first.
	if !k.permitted || status.Leader != 0 || time.Since(k.lost) > AskTimeout {
		k.report(ctx, k.seek(ctx, status))
	}
}

// described reports whether a roster has all that this copy's settings say of it.
func (c *Copy) described(roster *replica.Roster, listed *replica.Member) bool {
	return listed.Node == c.Self.Node && listed.Address == c.Self.Address && (!c.Home || hasHome(roster))
}

func hasHome(r *replica.Roster) bool {
	return slices.ContainsFunc(r.Members, func(m replica.Member) bool { return m.Node == r.Home })
}

func (k *seeker) report(ctx context.Context, problem error) {
	if ctx.Err() == nil && (problem == nil || time.Since(k.lost) > quietTime || k.exiled.Load()) {
		k.complain(problem)
	}
}

func (k *seeker) exile(is bool) {
	if k.exiled.Swap(is) != is {
		k.reviewRoles()
	}
}

// checkRank has a leader stand down if a copy that it cannot hear from has been promoted.
func (k *seeker) checkRank(ctx context.Context, status *replica.Status) {
	k.permitted, k.lost = true, time.Time{}
	k.exile(false)
	k.tidy(status.Roster.Find(status.ID))
	if damage := k.s.Damage(); damage != nil && status.Roster.Voters() == 1 {
		k.complain(fmt.Errorf("%w. Make a slave the master with apogee cluster promote, and this copy is replaced from it", damage))
	} else if damage != nil && successor(status) == 0 {
		k.complain(fmt.Errorf("%w. No other voter has caught up, and none can get past the damage; bring back one that had", damage))
	} else {
		k.complain(nil) // a search for a leader may have ended after this copy became that
	}
	missing := slices.ContainsFunc(status.Roster.Members, func(m replica.Member) bool { return m.ID != status.ID && !status.Peers[m.ID].Alive })
	if !missing || time.Since(k.surveyed) < leaderSurveyInterval {
		return
	}
	k.surveyed = time.Now()
	found := k.survey(ctx, status.Roster)
	if found.only(status.Roster.Lineage); k.noteListedEpochs(ctx, &found) > replica.Epoch(status.Term) {
		k.log.Warn("standing down", "reason", replica.ErrOutranked)
		k.request(ctx, overhaul{})
	}
}

// noteEpochs returns the highest epoch that the copy has ever heard of.
func (k *seeker) noteEpochs(found *survey) uint64 {
	epoch := max(k.outranked.Load(), k.s.Replica().Status().Outranked)
	for _, r := range found.reports {
		if r.HasLog() {
			epoch = max(epoch, replica.Epoch(r.Status.Term))
		}
	}
	k.outranked.Store(epoch)
	return epoch
}

// noteListedEpochs is noteEpochs, but also asks the name servers about a silent member that they
// list as the master. That counts as its heartbeat, so it is not for every survey.
func (k *seeker) noteListedEpochs(ctx context.Context, found *survey) uint64 {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	for _, address := range found.silent {
		if !slices.Contains(found.masters, address) {
			continue
		}
		for _, answer := range remote.AskAll[wire.DataVersion](ctx, k.Pool, k.NameServers, remote.Request{
			Code: wire.QueryDataVersion, Body: wire.DataVersion{},
			Fields: []string{"clusterName", k.Cluster, "brokerName", k.Name, "brokerAddr", address, "brokerId", "0"},
		}) {
			found.listedTerm = max(found.listedTerm, uint64(max(answer.Value.StateVersion, 0)))
		}
	}
	k.outranked.Store(max(k.outranked.Load(), replica.Epoch(found.listedTerm)))
	return k.noteEpochs(found)
}

var errAwaitingPromoted = errors.New("another copy has been promoted, and this one waits to hear from it")

// seek does the one next thing towards taking part, or says what the copy is waiting for.
func (k *seeker) seek(ctx context.Context, status *replica.Status) error {
	members := status.Roster
	if members.SoleVoter(status.ID) { // after a crash, it applies its last slave's joining only once it leads
		members = status.Latest
	}
	found := k.survey(ctx, members)
	if found.stranger != "" && !k.permitted {
		k.request(ctx, overhaul{fatal: fmt.Errorf("%s, a RocketMQ broker, is already called %s, and the two cannot copy each other; "+
			"give this one another brokerName", found.stranger, k.Name)})
		return nil
	}
	if status.Roster.Lineage == 0 {
		return k.seekEmpty(ctx, status, &found)
	}
	rival, epoch := found.only(status.Roster.Lineage), replica.Epoch(status.Term)
	leader, self := found.leader(), status.Roster.Find(status.ID)
	if rival != "" && leader == nil {
		k.exile(true)
		return fmt.Errorf("%s is also called %s, and its data has another origin. Nothing has been changed. "+
			"Rename one, or start the one whose data is not wanted with an empty directory", rival, k.Name)
	}
	for _, r := range found.reports {
		if r.Status == nil {
			continue
		} else if r.Status.ID != status.ID {
			k.mesh.Learn(r.Status.ID, r.Address)
		} else if self == nil || self.Address != k.Self.Address {
			k.log.Warn("this data is a copy of another member's, so it joins as a new one", "of", r.Address)
			k.request(ctx, overhaul{change: renounce})
			return nil
		}
	}
	outranked := k.noteEpochs(&found) > epoch
	switch {
	case leader != nil && replica.Epoch(leader.Status.Term) > epoch:
		return k.realign(ctx, status, leader)
	case outranked:
		return errAwaitingPromoted
	case leader != nil && replica.Epoch(leader.Status.Term) == epoch:
		return k.follow(ctx, status, leader)
	case status.Roster.SoleVoter(status.ID):
		return k.leadAlone(ctx, status, &found)
	}
	if err := k.permit(ctx); err != nil {
		return err
	} else if self != nil && self.Voter {
		return fmt.Errorf("%s has no leader, since most of its voters cannot be reached: %v; bring them back. "+
			"If they are lost for good, run apogee cluster promote --force on the copy that has most", k.Name, found.silent)
	}
	return fmt.Errorf("%s has no master; bring it back, or run apogee cluster promote", k.Name)
}

func (k *seeker) permit(ctx context.Context) error {
	err := k.s.Replica().Permit(ctx)
	k.permitted = err == nil
	return err
}

// seekEmpty founds a group only if it is sure that there is none: its own disk may have been lost.
func (k *seeker) seekEmpty(ctx context.Context, status *replica.Status, found *survey) error {
	if leader := found.leader(); leader != nil {
		k.elder = leader.Address
		return k.follow(ctx, status, leader)
	}
	for _, r := range found.reports {
		if r.HasLog() {
			k.elder = r.Address
		} else if r.Status == nil { // it is starting, or damaged
			found.silent = append(found.silent, r.Address)
		}
	}
	switch {
	case k.elder != "":
		return fmt.Errorf("this copy is empty, and %s has data of %s but no leader; bring back the others, or run apogee cluster promote", k.elder, k.Name)
	case !k.Founder && len(k.Peers) > 0 && status.Last.Index == 0:
		return fmt.Errorf("this copy is empty, and %s has no master yet to copy from; start all its peers, "+
			"with the list in the same order on each", k.Name)
	case !k.Founder || status.Last.Index > 0:
		return fmt.Errorf("this copy is empty, and %s has no master yet to copy from", k.Name)
	case !found.informed:
		return fmt.Errorf("no name server answers, so it is not known whether %s exists already; check %v", k.Name, k.NameServers)
	case len(found.silent) > 0:
		return fmt.Errorf("%s starts once all its peers have; %v do not answer", k.Name, found.silent)
	case len(found.unheard) > 0:
		k.foundNone = 0
		return fmt.Errorf("this copy is empty, and %v may have data of %s but do not answer; check the network, or stop them", found.unheard, k.Name)
	}
	if k.foundNone++; k.foundNone < foundingSurveys && len(k.Peers) == 0 {
		return nil
	}
	self := k.Self
	self.ID, self.Voter, self.MeantToVote = status.ID, true, true
	roster := &replica.Roster{Lineage: status.ID, Sync: k.Sync}
	if roster.Seat(self); len(k.Peers) > 0 {
		roster.Forming = len(k.Peers)/2 + 1
	}
	if k.Home {
		roster.Home = self.Node
	}
	k.permitted = true
	defer k.s.Replica().Current(ctx) // or the next step would still find it empty
	return k.s.Replica().Found(ctx, roster)
}

// follow makes sure that the leader knows this copy.
func (k *seeker) follow(ctx context.Context, status *replica.Status, leader *Report) error {
	k.mesh.Learn(leader.Status.ID, leader.Address)
	if listed := leader.Status.Roster.Find(status.ID); listed == nil || !k.described(leader.Status.Roster, listed) {
		j := k.joining(status.ID)
		if status.Roster.Lineage != 0 {
			j.Lineage, j.Epoch = status.Roster.Lineage, replica.Epoch(status.Term)
		}
		if err := k.ask(ctx, leader.Address, joinCall, j); err != nil {
			k.exile(remote.Refused(err, wire.NoPermission) || k.exiled.Load())
			return err
		}
	}
	k.exile(false)
	if status.Roster.SoleVoter(status.ID) { // it has yet to apply the change that ended that
		return nil
	}
	return k.permit(ctx)
}

func (c *Copy) joining(id uint64) joining {
	j := joining{Cluster: c.Cluster, Member: c.Self, Home: c.Home}
	j.Member.ID = id
	return j
}

// leadAlone lets a sole voter lead, unless it may have been replaced or have lost part of its log.
func (k *seeker) leadAlone(ctx context.Context, status *replica.Status, found *survey) error {
	for _, r := range found.reports {
		if !r.HasLog() || replica.Epoch(r.Status.Term) != replica.Epoch(status.Term) {
			continue
		}
		term, err := k.s.Replica().TermAt(ctx, r.Status.Applied.Index)
		if err == nil && term != r.Status.Applied.Term {
			k.log.Error("giving up this copy's vote", "reason", replica.ErrStale, "newerCopy", r.Address)
			k.request(ctx, overhaul{change: renounce})
			return nil
		} else if err != nil && !errors.Is(err, replica.ErrGone) {
			return err
		}
	}
	self := status.Roster.Find(status.ID)
	switch untried := self.Address == "" || status.Roster.Forming > 0; {
	case !k.Founder && len(k.Peers) == 0 && self.Address != k.Self.Address:
		return fmt.Errorf("this slave has a master's data, and %s has no master; start that, or run apogee cluster promote", k.Name)
	case untried && len(found.silent) > 0:
		return fmt.Errorf("%s starts once all its peers have; %v do not answer", k.Name, found.silent)
	case !found.informed && len(found.silent) > 0:
		return fmt.Errorf("neither a name server nor %v answer, so a slave may have been promoted; bring one back", found.silent)
	case k.noteListedEpochs(ctx, found) > replica.Epoch(status.Term):
		return errAwaitingPromoted
	case found.listedTerm > status.Term:
		return fmt.Errorf("one of %v was made the master later, so this disk is an older copy; check the network, or stop that one", found.silent)
	case len(found.silent) > 0 && !k.permitted && uint32(status.Term) > 0: // a promotion's term is new already
		// If this disk is an older copy, a silent slave has the next term, with other entries.
		if err := k.s.Replica().SkipTerms(ctx); err != nil {
			return err
		}
	}
	k.exile(false)
	return k.permit(ctx)
}

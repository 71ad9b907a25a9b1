package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sort"
	"time"

	"github.com/apogee/apogee/internal/peer"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/relay"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/store"
)

// damagedName is where a copy's data waits until it has been replaced.
const damagedName = "replaced"

func renounce(s *store.Store) error { return s.Replica().Renounce(replica.NewID(), 0) }

func (c *Copy) path(name string) string { return c.Store.FS.PathJoin(c.Store.Dir, name) }

func (c *Copy) setAside(name string) error {
	if name == damagedName {
		if err := c.Store.FS.RemoveAll(c.path(name)); err != nil {
			return err
		}
	}
	c.log.Warn("starting again with an empty copy", "oldData", c.path(name))
	return store.SetAside(c.Store.FS, c.Store.Dir, name)
}

// tidy frees what a copy that has caught up no longer needs, or sooner if it needs the room.
func (k *seeker) tidy(self *replica.Member) {
	if k.tidied || (self == nil || self.Voter != self.MeantToVote) && !k.s.Space().Short() {
		return
	}
	k.tidied = true
	if err := errors.Join(k.Store.FS.RemoveAll(k.path(damagedName)), k.s.DropIncoming()); err != nil {
		k.log.Warn("cannot remove data that has been replaced", "error", err)
	}
	k.s.MeasureSpace()
}

// giveUpSeat has the leader strike this copy's member off. That it can proves that the group has
// all it needs elsewhere.
func (c *Copy) giveUpSeat(ctx context.Context, roster *replica.Roster, willing bool) (survey, error) {
	found := c.survey(ctx, roster)
	if roster.Lineage != 0 {
		found.only(roster.Lineage)
	}
	leader := found.leader()
	if leader == nil {
		return found, fmt.Errorf("%s has no leader to copy from", c.Name)
	}
	j := c.joining(replica.NewID())
	j.Willing = willing
	return found, c.ask(ctx, leader.Address, joinCall, j)
}

func supersededName(epoch uint64) string { return fmt.Sprintf("superseded-%d", epoch) }

// replacement sets a damaged copy's data aside: for good if its leader was promoted without it,
// and so may lack some.
func (c *Copy) replacement(leader *Report) overhaul {
	epoch := replica.Epoch(leader.Status.Term)
	if _, term, err := replica.ReadIdentity(c.Store.FS, c.path("identity")); err == nil && replica.Epoch(term) < epoch {
		c.log.Error("another copy has been promoted. This one's data is kept, and may have messages that the group lacks; " +
			"delete it once you have what you need")
		return overhaul{aside: supersededName(epoch)}
	}
	return overhaul{aside: damagedName}
}

// awaitReplacement returns once a copy that cannot be opened may start again empty.
func (c *Copy) awaitReplacement(damage error) (overhaul, error) {
	c.relay.Set(relay.Route{})
	for began, seen := time.Now(), time.Now(); ; {
		found, err := c.giveUpSeat(c.ctx, new(replica.Roster), false)
		if len(found.reports)+len(found.silent)+len(found.unheard) > 0 {
			seen = time.Now() // a slave leaves the routes for a moment while it is promoted
		}
		switch {
		case err == nil:
			c.log.Error("this copy is damaged, and is replaced from its group", "reason", damage)
			return c.replacement(found.leader()), nil
		case time.Since(seen) > quietTime:
			return overhaul{}, damage // there is no other
		case time.Since(began) > quietTime:
			c.complain(fmt.Errorf("this copy is damaged, and is replaced as soon as it can be (%w): %w", err, damage))
		}
		select {
		case <-time.After(seekInterval):
		case <-c.ctx.Done():
			return overhaul{}, damage
		}
	}
}

// replaceDamaged is awaitReplacement for a copy that still runs.
func (k *seeker) replaceDamaged(ctx context.Context, status *replica.Status) error {
	_ = k.s.Replica().Decline(ctx) // it is asked again
	found, err := k.giveUpSeat(ctx, status.Roster, true)
	if err != nil {
		return fmt.Errorf("this copy is damaged, and is replaced as soon as it can be (%w): %w", err, k.s.Damage())
	}
	k.log.Error("this copy is damaged, and is replaced from its group", "reason", k.s.Damage())
	k.request(ctx, k.replacement(found.leader()))
	return nil
}

// copyFiles fetches what retention has made of the entries that this copy lacks.
func (k *seeker) copyFiles(ctx context.Context, leader string) error {
	// Files of two sources do not fit together, so one is kept for as long as it answers.
	if k.source == "" {
		k.source = leader
		k.log.Info("this copy is behind what its leader keeps, and fetches its files", "from", leader)
	}
	for {
		manifest, err := askFor[*store.Manifest](ctx, k.Copy, k.source, manifestCall, nil)
		if err != nil {
			k.source = ""
			return fmt.Errorf("cannot list the files to copy: %w", err)
		}
		missing, err := k.s.Missing(manifest)
		if err != nil {
			return err
		} else if len(missing) == 0 {
			k.source = ""
			k.request(ctx, overhaul{change: func(s *store.Store) error { return s.Install(manifest) }})
			return nil
		} else if err := k.makeRoom(ctx, missing); err != nil {
			return err
		}
		for _, f := range missing {
			if err := k.fetch(ctx, manifest, f); err != nil {
				return fmt.Errorf("copying files from %s: %w", k.source, err)
			}
		}
	}
}

// makeRoom gives up the old log, and with it the vote, if the new one does not fit beside it.
func (k *seeker) makeRoom(ctx context.Context, files []store.File) error {
	var bytes int64
	for _, f := range files {
		bytes += f.Bytes
	}
	status := k.s.Replica().Status()
	if bytes > k.s.MeasureSpace().Free {
		if err := k.Store.FS.RemoveAll(k.path(damagedName)); err != nil {
			return err
		}
	}
	free := k.s.MeasureSpace().Free
	if bytes <= free {
		return nil
	} else if status.Last.Index > 0 {
		if _, err := k.giveUpSeat(ctx, status.Roster, true); err == nil {
			k.request(ctx, overhaul{aside: damagedName})
		}
	}
	return fmt.Errorf("the group's files take %d MiB more and there is room for %d; give this copy as much disk as the others", bytes>>20, free>>20)
}

func (k *seeker) fetch(ctx context.Context, m *store.Manifest, f store.File) error {
	conn, err := peer.Open(ctx, k.Dial, k.source, peer.Hello{Purpose: peer.File, Group: k.Name, From: k.Self.Address, File: f.Name, Bytes: f.Bytes})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return k.s.Receive(m, f, peer.Patient(conn))
}

const (
	fileChunkBytes = 1 << 20
	chunkTimeout   = 30 * time.Second
)

// sendFile keeps to a rate that leaves room for clients.
func sendFile(conn net.Conn, file io.Reader, bytes int64) {
	for chunk := make([]byte, min(bytes, fileChunkBytes)); bytes > 0; bytes -= int64(len(chunk)) {
		chunk = chunk[:min(bytes, int64(len(chunk)))]
		due := time.Now().Add(time.Duration(len(chunk)) * time.Second / replica.CatchUpRate)
		if _, err := io.ReadFull(file, chunk); err != nil || conn.SetWriteDeadline(time.Now().Add(chunkTimeout)) != nil {
			return
		} else if _, err := conn.Write(chunk); err != nil {
			return
		}
		time.Sleep(time.Until(due))
	}
}

// realign has a copy of an earlier epoch give up what the promoted one does not have.
func (k *seeker) realign(ctx context.Context, status *replica.Status, leader *Report) error {
	fork, agreed, err := k.findFork(ctx, status, leader)
	if err != nil {
		return fmt.Errorf("cannot compare logs with %s: %w", leader.Address, err)
	}
	epoch := replica.Epoch(leader.Status.Term)
	if !agreed || !k.s.CanRewind(fork.Index) {
		k.log.Error("another copy has been promoted, and this one is too far apart to be cut back. " +
			"Its data is kept, and may have messages that the group lacks; delete it once you have what you need")
		k.request(ctx, overhaul{aside: supersededName(epoch)})
		return nil
	}
	k.log.Info("another copy has been promoted, and this one follows it", "master", leader.Address)
	k.request(ctx, overhaul{change: func(s *store.Store) error {
		if !s.Replica().Holds(fork) || !s.CanRewind(fork.Index) {
			return nil // it has changed meanwhile, and is compared again
		}
		// By its old id it might lead, and in the new term it might trust what it has yet to cut.
		id := replica.NewID()
		if err := s.Replica().Renounce(id, 0); err != nil {
			return err
		} else if err := k.saveAbandoned(s, fork.Index, epoch); err != nil {
			return err
		} else if err := s.Rewind(fork.Index); err != nil {
			return err
		}
		return s.Replica().Renounce(id, leader.Status.Term)
	}})
	return nil
}

// findFork returns the last entry that both logs have, unless retention has taken it from either.
func (k *seeker) findFork(ctx context.Context, status *replica.Status, leader *Report) (fork replica.Mark, agreed bool, err error) {
	low, high := max(status.First, leader.Status.First)-1, min(status.Last.Index, leader.Status.Last.Index)
	if low > high {
		return fork, false, nil
	}
	sort.Search(int(high-low)+1, func(i int) (differs bool) {
		index := low + uint64(i)
		ours, failure := k.s.Replica().TermAt(ctx, index)
		theirs, refused := askFor[replica.Mark](ctx, k.Copy, leader.Address, termCall, replica.Mark{Index: index})
		if err = errors.Join(err, failure, refused); err != nil || ours != theirs.Term {
			return true
		}
		fork, agreed = replica.Mark{Index: index, Term: ours}, true
		return false
	})
	return fork, agreed && fork.Index > 0, err
}

// A Promotion asks a copy to become the master of a group that has lost its own.
type Promotion struct {
	Force bool `json:"force"`
}

func (c *Copy) promote(ctx context.Context, p Promotion) error {
	s := c.store.Load()
	if s == nil {
		return refusal.Unavailable.Errorf("this copy is damaged or being rebuilt, so it cannot be promoted")
	}
	status := s.Replica().Current(ctx)
	if status.Last.Index == 0 {
		return refusal.Forbidden.Errorf("this copy is empty; promote one that has the data")
	} else if status.Leading && status.Roster.Forming == 0 {
		return nil
	}
	found := c.survey(ctx, status.Latest)
	if rival := found.only(status.Roster.Lineage); rival != "" {
		return refusal.Forbidden.Errorf("%s is also called %s, with data of another origin; stop it first", rival, c.Name)
	} else if leader := found.leader(); leader != nil {
		return refusal.Forbidden.Errorf("%s leads %s, so nothing need be forced; use apogee cluster transfer", leader.Address, c.Name)
	} else if risk := promotionRisk(status, &found); risk != "" && !p.Force {
		return refusal.Forbidden.Errorf("%s; to give that up, add --force", risk)
	}
	above := c.outranked.Load()
	for _, r := range found.reports {
		if r.HasLog() {
			above = max(above, replica.Epoch(r.Status.Term))
		}
	}
	done := make(chan error, 1)
	if !c.request(ctx, overhaul{done: done, change: func(s *store.Store) error { return s.Replica().Promote(c.Self, above) }}) {
		return ctx.Err()
	}
	c.log.Warn("this copy is being promoted by force")
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the promotion goes on; see apogee cluster status: %w", ctx.Err())
	}
}

// promotionRisk says what a promotion could lose that need not be lost, or nothing.
func promotionRisk(status *replica.Status, found *survey) string {
	for _, r := range found.reports {
		if r.HasLog() && r.Status.Last.After(status.Last) {
			return fmt.Sprintf("%s has more of the log than this copy, so promote that one", r.Address)
		}
	}
	if max(status.Roster.Voters(), status.Latest.Voters()) > 1 {
		return "the voters that cannot be reached may have acknowledged messages that this copy lacks, so bring them back if you can"
	}
	if status.Latest.Find(status.ID) == nil { // its own joining is in the part that it lacks
		return "this copy has not caught up since it joined, and lacks acknowledged messages, so bring the master back if you can"
	}
	for _, m := range status.Latest.Members {
		if !m.Voter && slices.Contains(found.silent, m.Address) {
			return fmt.Sprintf("the slave %s cannot be reached and may have more of the log, so bring it back if you can", m.Address)
		}
	}
	return ""
}

// StandAlone promotes the copy in a data directory that is not open.
func StandAlone(o store.Options) error {
	o.Network = peer.NewMesh(remote.Dialer(nil), "", "") // never run, so never used
	s, err := store.Open(o)
	if err != nil {
		return err
	}
	var self replica.Member
	if listed := s.Replica().Status().Roster.Find(s.Replica().Status().ID); listed != nil {
		self = *listed
	}
	return errors.Join(s.Replica().Promote(self, 0), s.Close())
}

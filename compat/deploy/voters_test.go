//go:build linux

package deploy

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/recipe"
)

func TestVotersFailOverLosingNothing(t *testing.T) {
	s := newSite(t).voters()
	p := s.newSender()
	acknowledged, _ := p.during(func() {
		s.On(first).Kill()
		s.awaitRoles("broker-a: 11 down, 12 leader, 13 follower", "broker-a: 11 down, 12 follower, 13 leader")
	})
	after := s.newSender().send(20, primitive.SendOK)
	s.wantStored(acknowledged, after)
	s.On(first).Restart()
	s.awaitRoles(threeVoters)
	s.wantStoredOn(first, after, p.send(20, primitive.SendOK))
}

// One node only, since each may pass requests on for 35 s.
func TestAPlannedStopFailsNoSend(t *testing.T) {
	s := newSite(t).voters()
	s.wantStored(s.newSender().unfailing(func() {
		s.On(first).Stop()
		s.On(first).Restart()
		s.awaitRoles(threeVoters)
	}))
}

func TestTransferAddAndRemoveFailNoSend(t *testing.T) {
	s := newSite(t).voters()
	sent := s.newSender().unfailing(func() {
		s.Follow(operations, "Moving the leader")
		s.Follow(operations, "Adding a voter")
		s.Follow(operations, "Removing a node")
		s.On(third).Kill()
		s.awaitRoles("broker-a: 11 follower, 12 leader, 14 follower")
	})
	// The group needs the new voter now.
	s.On(second).Kill()
	s.awaitRoles("broker-a: 11 leader, 12 down, 14 follower", "broker-a: 11 follower, 12 down, 14 leader")
	s.settle(fourth, "broker-a: 11 follower, 12 down, 14 leader")
	s.wantStoredOn(fourth, sent)
}

func TestAWipedVoterRejoins(t *testing.T) {
	s := newSite(t).voters()
	sent := s.newSender().unfailing(func() {
		s.wipe(second)
		s.On(second).Restart()
		s.AwaitHealthy()
		s.awaitRoles(threeVoters)
	})
	s.settle(second, "broker-a: 11 follower, 12 leader, 13 follower")
	s.wantStoredOn(second, sent)
}

func TestTheLastVoterIsPromotedOnlyByForce(t *testing.T) {
	s := newSite(t).voters()
	sent := s.newSender().send(20, primitive.SendOK)
	s.awaitCopied()
	s.wipe(first)
	s.wipe(third)
	s.awaitRoles("broker-a: 11 down, 12 waiting, 13 down")
	refusal, err := s.Try(recipe.Operator, "apogee cluster promote "+second)
	if contains(t, refusal, "--force"); err == nil {
		t.Fatal("the refusal exited with 0")
	}
	s.Run(recipe.Operator, "apogee cluster promote --force "+second)
	s.wantStoredOn(second, sent, s.newSender().send(20, primitive.SendOK))
	s.On(first).Restart()
	s.On(third).Restart()
	s.awaitRoles("broker-a: 11 follower, 12 leader, 13 follower")
}

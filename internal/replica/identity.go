package replica

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
)

const identityMagic = "APGI"

// identity is what a copy must remember apart from its log.
type identity struct {
	ID         uint64 // random, so that a copy which may have forgotten something is a new member
	Term, Vote uint64
}

// NewID returns an id for a new member. Its encoding has one size, so that simulations replay.
func NewID() uint64 { return 1<<61 + rand.Uint64N(1<<61) }

// ReadIdentity returns the id and the term in an identity file.
func ReadIdentity(fs vfs.FS, path string) (id, term uint64, err error) {
	var i identity
	err = disk.ReadHeader(fs, path, identityMagic, &i)
	return i.ID, i.Term, err
}

// WriteIdentity makes the identity file of a member that can vote for no other in a term.
func WriteIdentity(fs vfs.FS, path string, id, term uint64) error {
	return identity{id, term, id}.write(fs, path)
}

func (i identity) write(fs vfs.FS, path string) error {
	return disk.WriteFile(fs, path, disk.EncodeHeader(identityMagic, i))
}

// loadIdentity reads the identity. In a cluster, a copy that has lost it becomes a new member.
func (s *storage) loadIdentity(inCluster bool) error {
	err := disk.ReadHeader(s.fs, s.identityPath, identityMagic, &s.identity)
	missing, empty := errors.Is(err, fs.ErrNotExist), s.log.LastIndex() == 0
	switch {
	case missing && empty, inCluster && (missing || disk.IsDamage(err) || err == nil && empty):
		s.identity = identity{ID: NewID()} // the first vote saves it, before any entry
	case missing:
		return fmt.Errorf("%s is missing, though the log is not empty; restore it from a copy", s.identityPath)
	case err == nil && empty && s.identity.Term > 1:
		return fmt.Errorf("the log is empty, though %s shows that it was in use; restore the log from a copy", s.identityPath)
	case err != nil:
		return err
	}
	// A file restored from a copy may be older than the log. Leading in a term that the log
	// already has would pass old entries off as this leader's own.
	lastTerm, err := s.log.Term(s.log.LastIndex())
	if lastTerm > s.identity.Term {
		s.identity.Term, s.identity.Vote = lastTerm, s.identity.ID
	}
	return err
}

func (s *storage) saveVote(term, vote uint64) error {
	if term == s.identity.Term && vote == s.identity.Vote {
		return nil
	}
	s.identity.Term, s.identity.Vote = term, vote
	return s.identity.write(s.fs, s.identityPath)
}

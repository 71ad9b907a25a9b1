package replica

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/commitlog"
)

// A script is a machine that proposes what it was given and notes what it is told.
type script struct {
	proposals []string
	events    []string
	applied   uint64
	members   []byte
	cause     error
}

func (s *script) Lead(uint64)      { s.events = append(s.events, "lead") }
func (s *script) Written()         {}
func (s *script) StepDown()        {}
func (s *script) Stop(cause error) { s.cause = cause }

func (s *script) Apply(c Committed) error {
	if c.Index != s.applied+1 {
		return errors.New("an entry was skipped or repeated")
	}
	if s.applied = c.Index; c.Members != nil {
		s.members = c.Members
	}
	if len(c.Data) > 0 {
		s.events = append(s.events, string(c.Data))
	}
	return nil
}

func (s *script) Proposal(bool) (data *buffer.Buffer, _ error) {
	if len(s.proposals) > 0 && slices.Contains(s.events, "lead") {
		data, s.proposals = &buffer.Buffer{B: []byte(s.proposals[0])}, s.proposals[1:]
	}
	return data, nil
}

// play runs a replica until it is idle.
func (s *script) play(t *testing.T, fs vfs.FS, want ...string) {
	t.Helper()
	log, err := commitlog.Open(commitlog.Options{FS: fs, Dir: "log", SegmentBytes: 100})
	if err == nil {
		_, err = log.Recover(s.applied)
	}
	if err != nil {
		t.Fatal(err)
	}
	r, err := New(Options{Log: log, FS: fs, IdentityPath: "identity", Machine: s, Applied: s.applied, Members: s.members})
	if err != nil {
		t.Fatal(err)
	}
	r.Start()
	synctest.Wait()
	r.Close()
	if err := log.Close(); err != nil || !errors.Is(s.cause, ErrClosed) || !slices.Equal(s.events, want) {
		t.Errorf("was told %q, then %v (%v); want %q", s.events, s.cause, err, want)
	}
}

func TestLeadsOnlyAfterApplyingEarlierTerms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := vfs.NewMem()
		first := &script{proposals: []string{"a", "b"}}
		first.play(t, fs, "lead", "a", "b")
		(&script{proposals: []string{"c"}}).play(t, fs, "a", "b", "lead", "c")
		(&script{applied: first.applied, members: first.members}).play(t, fs, "c", "lead")
	})
}

// Package retention decides which messages are kept, and frees the disk of the rest.
//
// A message is kept for its topic's retention, and beyond that while something holds it: a
// pending timer, an undecided transaction, or a group that has committed an offset on the topic
// and has not reached it. A full disk never costs a message that is within retention and unread:
// it refuses sends instead.
package retention

import (
	"errors"
	"log/slog"
	"time"

	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/query"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/store"
)

const (
	// holdLapse is how long after its last read of a topic a group stops holding its messages.
	holdLapse = offset.HoldLapse
	// No group counts as absent until the broker has been up for startGrace: it may be the broker
	// that was away.
	startGrace = time.Hour
	// The same goes after a gap of clockLeap between passes: a suspended machine, or a wrong clock.
	clockLeap = 12 * time.Hour

	passInterval  = time.Minute
	watchInterval = 5 * time.Second // of the volume, which others can fill
	shortInterval = 500 * time.Millisecond
	// However large the broker, passes take no more than one part in restFactor of its time, unless
	// it is short of space.
	restFactor = 20
)

// A Service runs retention. Set every exported field, call Prepare before the store starts and
// Start after, and close it before the store.
type Service struct {
	Store   *store.Store
	Topics  *topic.Registry
	Offsets *offset.Book
	Queries *query.Service
	Meter   *meter.Meter
	Time    time.Duration // of topics that set none
	Clock   clock.Clock
	Log     *slog.Logger

	loop              *clock.Loop
	started, lastPass int64
	rest              time.Duration
	full              bool
	lastFailure       string
}

// Prepare has the store tell the service when space is short.
func (s *Service) Prepare() {
	s.loop = clock.NewLoop(s.Clock)
	s.Store.OnShortOfSpace(func() { s.loop.WakeBy(0) })
}

// Start begins retention.
func (s *Service) Start() {
	s.started = s.Clock.Now().UnixMilli()
	s.lastPass, s.rest = s.started, passInterval
	s.loop.Start(s.step)
}

// Close ends it.
func (s *Service) Close() { s.loop.Close() }

func (s *Service) step() (next int64) {
	now, began := s.Clock.Now().UnixMilli(), time.Now()
	if now-s.lastPass > clockLeap.Milliseconds() {
		s.started = now
	}
	p := s.newPass(now)
	// The running count errs on the side of caution, so the files have the last word.
	short := (s.full || s.Store.Space().Short()) && s.Store.MeasureSpace().Short()
	if short || now < s.lastPass || now-s.lastPass >= s.rest.Milliseconds() {
		s.report(p.run())
		s.lastPass, s.rest = now, max(passInterval, restFactor*time.Since(began))
	}
	var why error
	full := s.Store.JudgeSpace(func(space store.Space) error {
		why = p.explain(space)
		return why
	})
	if full && !s.full {
		s.Log.Error("refusing sends", "reason", why)
	} else if !full && s.full {
		s.Log.Info("taking sends again")
	}
	if s.full = full; short || full {
		return now + max(shortInterval, 2*time.Since(began)).Milliseconds()
	}
	return min(now+watchInterval.Milliseconds(), s.lastPass+s.rest.Milliseconds())
}

// report logs a failure once, since each pass will meet it again.
func (s *Service) report(err error) {
	if err == nil {
		s.lastFailure = ""
	} else if err.Error() != s.lastFailure && !s.loop.Stopped() && !store.Deposed(err) {
		s.lastFailure = err.Error()
		s.Log.Error("retention could not free all that it should", "error", err)
	}
}

// run expires what is due, and then, for as long as space is short, frees more in order of harm.
func (p *pass) run() (failure error) {
	if !p.Store.Leads() { // the leader decides what goes, and each copy frees its own disk
		if p.urgent = p.Store.Space().Short() && p.Store.MeasureSpace().Short(); p.urgent {
			failure = p.Store.EndOversizedSegment()
		}
		return errors.Join(failure, p.reclaim())
	}
	err := errors.Join(p.trimAll(p.expired), p.reclaim())
	if !p.Store.Space().Short() {
		return err
	}
	space := p.Store.MeasureSpace()
	if !space.Short() {
		return err
	}
	// Oldest first, and a little more than is needed, so that this does not run for every send.
	p.urgent = true
	ended := p.Store.EndOversizedSegment() // for the next pass to free
	defer func() { failure = errors.Join(failure, ended) }()
	// The goal is fixed, since chasing fast senders would take all that has been consumed. On a full disk they wait.
	goal, all := p.Store.Freed()+2*space.Reserve()+space.Reserve()/4-space.Free, false
	for files := 1; (p.Store.Freed() < goal || p.Store.Space().Full()) && !all && !p.loop.Stopped(); files *= 2 {
		all = files >= p.Store.Files()
		p.early = store.Horizon{Ordinal: min(files, p.Store.Files()-1)}
		err = errors.Join(p.trimAll(p.consumed), p.reclaim())
	}
	if space = p.Store.MeasureSpace(); all && space.Free < space.Reserve()+space.Reserve()/4 {
		p.dropsAbsent = true
		err = errors.Join(p.trimAll(p.expired), p.reclaim())
		p.Store.MeasureSpace()
	}
	return err
}

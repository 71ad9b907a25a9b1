package admin

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/version"
)

const (
	// A survey of all lags is used again for surveyLife, or for so many times as long as it took.
	surveyLife, surveyRest = 500 * time.Millisecond, 20
	// One that has been asked for within surveyPatience is renewed behind the answer.
	surveyPatience = time.Minute
	quickSurvey    = 20 * time.Millisecond
	laggards       = 20
)

// A Summary is one broker group at a glance.
type Summary struct {
	Broker       string    `json:"broker"`
	Version      string    `json:"version"`
	LeadingSince time.Time `json:"leadingSince" doc:"The counts of messages begin here"`
	Topics       int       `json:"topics" doc:"With those of retries, dead letters and the system"`
	Groups       int       `json:"groups"`
	Clients      int       `json:"clients" doc:"Connections that have said who they are"`
	MessagesIn   int64     `json:"messagesIn"`
	MessagesOut  int64     `json:"messagesOut"`
	RateIn       float64   `json:"rateIn" doc:"Messages a second, over the last minute"`
	RateOut      float64   `json:"rateOut"`
	Lag          int64     `json:"lag" doc:"Messages that groups have yet to commit, added up"`
	Undecided    int       `json:"undecidedTransactions"`
	DiskUsed     int64     `json:"diskUsedBytes"`
	DiskFree     int64     `json:"diskFreeBytes"`
	DiskFull     bool      `json:"diskFull" doc:"Sends are being refused"`
	Laggards     []Backlog `json:"laggards" doc:"Those furthest behind"`
}

// A Backlog is what one group has yet to commit of one topic.
type Backlog struct {
	Group  string    `json:"group"`
	Topic  string    `json:"topic"`
	Lag    int64     `json:"lag" doc:"In messages, with any that its filter will pass over"`
	Oldest time.Time `json:"oldest,omitzero" doc:"When the first of those was stored"`
}

// A survey keeps the lags of all groups, which take a scan of their offsets.
type survey struct {
	mu       sync.Mutex
	lags     []offset.Lag // the greatest first
	at       time.Time
	took     time.Duration
	renewing bool
	closed   bool
	running  sync.WaitGroup
}

// Lags returns every group's lag in every topic as of a moment ago, the greatest first.
func (s *Service) Lags() ([]offset.Lag, error) {
	v := &s.survey
	v.mu.Lock()
	defer v.mu.Unlock()
	switch age := time.Since(v.at); {
	case v.closed || v.renewing || age < max(surveyLife, surveyRest*v.took) && v.took > quickSurvey:
	case v.took <= quickSurvey || age > surveyPatience+surveyRest*v.took:
		lags, took, err := s.takeSurvey()
		if err != nil {
			return nil, err
		}
		v.lags, v.at, v.took = lags, time.Now(), took
	default:
		v.renewing = true
		v.running.Go(func() {
			lags, took, err := s.takeSurvey()
			v.mu.Lock()
			defer v.mu.Unlock()
			if v.renewing = false; err == nil {
				v.lags, v.at, v.took = lags, time.Now(), took
			}
		})
	}
	return v.lags, nil
}

func (s *Service) takeSurvey() ([]offset.Lag, time.Duration, error) {
	began := time.Now()
	lags, err := s.Offsets.Lags("")
	slices.SortFunc(lags, func(a, b offset.Lag) int {
		return cmp.Or(cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Topic.ID, b.Topic.ID), cmp.Compare(a.Group, b.Group))
	})
	return lags, time.Since(began), err
}

// Close waits for a survey that is under way.
func (s *Service) Close() {
	s.survey.mu.Lock()
	s.survey.closed = true
	s.survey.mu.Unlock()
	s.survey.running.Wait()
}

// maxProbes bounds the queues whose oldest message is read, to give one backlog's age.
const maxProbes = 64

// Backlog adds to a lag its age.
func (s *Service) Backlog(lag offset.Lag) (Backlog, error) {
	b := Backlog{Group: lag.Group, Topic: lag.Topic.Name, Lag: lag.Messages}
	for queue, probes := 0, 0; lag.Messages > 0 && queue < lag.Topic.Queues() && probes < maxProbes; queue++ {
		if at, end := s.Offsets.Head(lag, queue); at < end {
			stored, err := s.Store.TimeAt(lag.Topic.Queue(queue), at)
			if err != nil {
				return b, err
			}
			b.Oldest, probes = Earlier(b.Oldest, timeOf(stored)), probes+1
		}
	}
	return b, nil
}

// head returns the first offset that a group has yet to commit in a queue, and the queue's end.
func (s *Service) head(group string, q message.QueueID) (at, end int64, err error) {
	committed, err := s.Offsets.Stored(group, q)
	first, end := s.Store.Bounds(q)
	return min(max(committed, first), end), end, err
}

func (s *Service) summary(struct{}) (Summary, error) {
	totals, space := s.Meter.Totals(), s.Store.Space()
	summary := Summary{
		Broker: s.BrokerName, Version: version.String(), LeadingSince: s.Meter.Began(),
		Topics: s.Topics.Count(), Groups: s.Groups.Count(), Clients: s.Members.Count(), Undecided: s.Transactions.Count(),
		MessagesIn: totals[meter.In].Messages, MessagesOut: totals[meter.Out].Messages, RateIn: totals[meter.In].Rate(), RateOut: totals[meter.Out].Rate(),
		DiskUsed: space.Used, DiskFree: space.Free, DiskFull: space.Full(), Laggards: []Backlog{},
	}
	lags, err := s.Lags()
	for i := 0; i < len(lags) && lags[i].Messages > 0 && err == nil; i++ {
		if summary.Lag += lags[i].Messages; i < laggards {
			var b Backlog
			b, err = s.Backlog(lags[i])
			summary.Laggards = append(summary.Laggards, b)
		}
	}
	return summary, err
}

// timeOf takes 0 for no time.
func timeOf(millis int64) time.Time {
	const lastInJSON = 253402300799999 // a producer can claim any time
	if millis <= 0 || millis > lastInJSON {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}

// Earlier returns the earlier of two times, of those that are set.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

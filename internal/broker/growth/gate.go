package growth

import (
	"context"
	"errors"
	"sync"

	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// maxGates bounds what is remembered. Forgetting a gate costs only asking again.
const maxGates = 1 << 18

// gates hold ordered groups back from queues whose ancestors are in other broker groups. A pull
// never waits for the network: it is told what is known, and looks again soon.
type gates struct {
	clock clock.Clock
	loop  *clock.Loop
	ctx   context.Context
	stop  context.CancelFunc

	mu     sync.Mutex
	all    map[gateKey]*gate
	wanted map[gateKey]*step
}

type gateKey struct {
	group string
	queue message.QueueID
}

// Until the cut is logged, a gate opens a little at a time: up to where the log was just before
// the ancestors' ends were asked for, once the group has reached those.
type gate struct {
	barrier int64 // the gates' lock guards it

	next int64
	ends []int64
}

func (g *Service) openGates(c clock.Clock) {
	g.gates = gates{clock: c, loop: clock.NewLoop(c), all: map[gateKey]*gate{}, wanted: map[gateKey]*step{}}
	if g.gates.ctx, g.gates.stop = context.WithCancel(context.Background()); g.others != nil {
		g.gates.loop.Start(g.askAncestors)
	}
}

func (gs *gates) close() {
	gs.stop()
	gs.loop.Close()
}

// gate is Barrier for a queue that a step with a span has added.
func (g *Service) gate(group string, t *topic.Topic, queue int, s *step) int64 {
	if g.others == nil { // it has left its cluster, and there is nobody to wait for
		return NoBarrier
	}
	gs, key := &g.gates, gateKey{group, t.Queue(queue)}
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if gs.all[key] == nil {
		if len(gs.all) >= maxGates {
			clear(gs.all)
		}
		gs.all[key] = new(gate)
	}
	if gs.all[key].barrier != NoBarrier {
		gs.wanted[key] = s
		gs.loop.WakeBy(0)
	}
	return gs.all[key].barrier
}

func (g *Service) askAncestors() (next int64) {
	gs := &g.gates
	gs.mu.Lock()
	wanted := gs.wanted
	gs.wanted = map[gateKey]*step{}
	gs.mu.Unlock()
	r := g.newRound()
	for key, s := range wanted {
		gs.mu.Lock()
		gate := gs.all[key]
		gs.mu.Unlock()
		if t := g.topics.ByID(key.queue.Topic); t != nil && gate != nil && r.passed(gate, key.group, t.Name, s, s.ancestors(key.queue.Number())) {
			gs.mu.Lock()
			gate.barrier, gate.ends = gate.next, nil
			gs.mu.Unlock()
		}
	}
	return clock.Never
}

// A round asks other groups some questions, each once, and gives up on a group that fails.
type round struct {
	*Service
	began  int64 // a log offset from before any answer
	known  map[place][2]int64
	failed map[string]error
}

type place struct {
	broker, topic string
	queue         int
}

func (g *Service) newRound() *round {
	return &round{g, g.store.NextLogOffset(), map[place][2]int64{}, map[string]error{}}
}

func (r *round) ask(broker string, question func(context.Context) error) error {
	if r.others == nil {
		return errors.New("there are no other groups")
	} else if r.failed[broker] == nil {
		ctx, cancel := context.WithTimeout(r.gates.ctx, askTimeout)
		defer cancel()
		if err := question(ctx); refusal.KindOf(err) != refusal.NoTopic {
			r.failed[broker] = err
		}
	}
	return r.failed[broker]
}

// bounds are both 0 for a queue whose topic has been deleted, which so counts as done.
func (r *round) bounds(span *Span, name string, position int) (first, end int64, err error) {
	broker, queue := span.locate(position)
	at := place{broker, name, queue}
	if known, ok := r.known[at]; ok {
		return known[0], known[1], nil
	}
	err = r.ask(broker, func(ctx context.Context) (err error) {
		first, end, err = r.others.Bounds(ctx, broker, name, queue)
		return err
	})
	if err == nil {
		r.known[at] = [2]int64{first, end}
	}
	return first, end, err
}

// passed reports whether a group has consumed what a gate waits for in each of some queues.
func (r *round) passed(g *gate, group, name string, s *step, ancestors []int) bool {
	ends, next := g.ends, g.next
	if s.Cuts != nil || ends == nil {
		ends, next = nil, r.began
		for _, position := range ancestors {
			_, end, err := r.bounds(s.Span, name, position)
			if err != nil {
				return false
			} else if s.Cuts != nil {
				end, next = s.Cuts[position], NoBarrier
			}
			ends = append(ends, end)
		}
	}
	g.ends, g.next = ends, next
	for i, position := range ancestors {
		first, end, err := r.bounds(s.Span, name, position)
		broker, queue := s.Span.locate(position)
		if err == nil && first < min(end, ends[i]) {
			err = r.ask(broker, func(ctx context.Context) (err error) {
				first, err = r.others.Committed(ctx, broker, group, name, queue)
				return err
			})
		}
		if err != nil || first < min(end, ends[i]) {
			return false
		}
	}
	return true
}

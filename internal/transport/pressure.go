package transport

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"
)

// A slow client is left alone until others need what it holds. Then:
//
//	a large frame waits      those that hold its budget and have stalled are closed
//	held bytes pass a limit  readers pause at their allowance, and those that have stalled are closed
//	they pass it twice over  those with the most unread replies are closed at once
const (
	// allowanceBytes is what a connection may always hold. The limit on connections bounds its sum.
	allowanceBytes = 32 << 10

	// To stall is to leave one write unfinished, or send less than minFrameProgress, for stallTimeout.
	stallTimeout     = time.Second
	minFrameProgress = 128 << 10
	pressureInterval = 100 * time.Millisecond

	// writtenOff is the charge of a closed connection: so low that later changes leave it negative.
	writtenOff = math.MinInt64 / 2
)

var (
	errStalledFrame = errors.New("it stalled with a large frame while others waited for that memory; check its network")
	errNotReading   = errors.New("it is behind with reading its replies and the memory for them has run out; check the client and its network")
)

// addHeld changes what the connection holds. Within its allowance that touches nothing shared.
func (c *Conn) addHeld(n int64) {
	after := c.held.Add(n)
	if n = max(after, allowanceBytes) - max(after-n, allowanceBytes); n == 0 || c.charged.Add(n) < writtenOff/2 {
		return
	}
	total, limit := c.server.held.Add(n), c.server.limits.HeldBytes
	if before := total - n; before <= limit && total > limit || before <= 2*limit && total > 2*limit {
		c.server.notePressure()
	}
}

// heldLimit returns how much the connection may hold before its reader pauses.
func (c *Conn) heldLimit() int64 {
	if c.server.overdrawn() {
		return allowanceBytes
	}
	return maxHeldBytes
}

func (s *Server) overdrawn() bool { return s.held.Load() > s.limits.HeldBytes }

func (s *Server) notePressure() {
	select {
	case s.pressure <- struct{}{}:
	default:
	}
}

// relieveLoop sleeps unless a budget has run out. Its time is the network's, not the broker's clock.
func (s *Server) relieveLoop(ctx context.Context) {
	var watched map[*Conn]*watch
	for {
		var again <-chan time.Time
		if s.overdrawn() || s.sendFrames.wanted() || s.hugeFrames.wanted() || s.strangerFrames.wanted() {
			watched, again = s.relieve(watched), time.After(pressureInterval)
		} else {
			watched = nil
		}
		select {
		case <-s.pressure:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// A watch follows a connection that holds part of a budget.
type watch struct {
	conn        *Conn
	unwritten   int64
	read, write progress
}

// A progress is a count, and when it last moved enough.
type progress struct {
	count int64
	since time.Time
}

func (p *progress) stalled(now time.Time, underWay bool, count, enough int64) bool {
	if !underWay {
		*p = progress{}
	} else if p.since.IsZero() || count-p.count >= enough {
		*p = progress{count, now}
	}
	return underWay && now.Sub(p.since) >= stallTimeout
}

func (s *Server) relieve(before map[*Conn]*watch) map[*Conn]*watch {
	watched := map[*Conn]*watch{}
	s.eachConn(func(c *Conn) {
		if c.charged.Load() > 0 || c.intake.lane.Load() != nil {
			watched[c] = cmp.Or(before[c], &watch{conn: c})
		}
	})
	var behind, stalled []*watch
	now := time.Now()
	for c, w := range watched {
		c.mu.Lock()
		writing, writes := c.mu.writing, c.mu.writes
		w.unwritten = c.mu.queuedBytes + c.mu.takenBytes
		c.mu.Unlock()
		deaf := w.write.stalled(now, writing, writes, 1)
		slow := w.read.stalled(now, c.intake.arriving.Load(), c.intake.received.Load(), minFrameProgress)
		switch {
		case (deaf || slow) && c.intake.lane.Load().wanted():
			c.Abort(errStalledFrame)
		case deaf:
			stalled = append(stalled, w)
		case writing && w.unwritten > allowanceBytes:
			behind = append(behind, w)
		}
	}
	s.shed(stalled, s.limits.HeldBytes, 0)
	if s.held.Load() > 2*s.limits.HeldBytes {
		// Go well below, or the next reply would bring us back. A burst of the broker's own work,
		// such as many pulls that wake together, is not the fault of whoever has a reply under way.
		s.shed(behind, s.limits.HeldBytes*3/2, s.limits.HeldBytes/2)
	}
	return watched
}

// shed closes connections, the furthest behind first, until no more than target is held or
// the rest have no more than tolerated unwritten.
func (s *Server) shed(candidates []*watch, target, tolerated int64) {
	var unwritten int64
	for _, w := range candidates {
		unwritten += w.unwritten
	}
	slices.SortFunc(candidates, func(a, b *watch) int { return cmp.Compare(b.unwritten, a.unwritten) })
	for _, w := range candidates {
		if s.held.Load() > target && unwritten > tolerated {
			unwritten -= w.unwritten
			w.conn.Abort(errNotReading)
		}
	}
}

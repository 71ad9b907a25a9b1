package meter

import "time"

// A Period is how far back a window reaches. It reaches up to a sixth further, or to the beginning.
type Period int

// The periods.
const (
	Minute Period = iota
	Hour
	Day
	periods
)

const slots = 7

// step returns how many ticks lie between the period's samples.
func (p Period) step() int64 { return [periods]int64{1, 60, 1440}[p] }

// start returns the tick of the period's oldest sample.
func (p Period) start(ticks int64) int64 { return max(ticks/p.step()-slots+1, 0) * p.step() }

// A Window is the messages of a recent stretch of time.
type Window struct {
	Messages int64
	Length   time.Duration
}

// Rate returns the messages a second.
func (w Window) Rate() float64 { return float64(w.Messages) / max(w.Length, time.Second).Seconds() }

// A history is a ring of samples for each period. Those from before a flow began are rightly 0.
type history [periods][slots]int64

func (h *history) note(tick, messages int64) {
	for p := range periods {
		if tick%p.step() == 0 {
			h[p][tick/p.step()%slots] = messages
		}
	}
}

// since returns the count at the start of a period's window.
func (h *history) since(p Period, ticks int64) int64 { return h[p][p.start(ticks)/p.step()%slots] }

// Midnights are what a count was at the first samples of yesterday and of today, in local time.
type Midnights struct{ Yesterday, Today int64 }

func (m *Midnights) note(before, now time.Time, messages int64) {
	year, month, day := now.Date()
	for _, back := range []int{1, 0} {
		if before.Before(time.Date(year, month, day-back, 0, 0, 0, 0, now.Location())) {
			m.Yesterday, m.Today = m.Today, messages
		}
	}
}

package transport

import (
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// Limits bound all of a server's connections together.
type Limits struct {
	Connections int
	// FrameBytes bounds the large frames that are being read or served.
	FrameBytes int64
	// HeldBytes bounds unanswered requests and unwritten replies, beyond each connection's allowance.
	HeldBytes int64
}

// DefaultLimits suit a process that is short of neither memory nor files.
var DefaultLimits = Limits{Connections: 100_000, FrameBytes: 128 << 20, HeldBytes: 256 << 20}

// maxSendFrameBytes has room for the largest message and its header, however it is escaped.
const maxSendFrameBytes = message.MaxBodyBytes + 256<<10

// lanes splits the frames' budget, so that a frame too large to be a send never keeps one waiting.
func (l Limits) lanes() (sends, huge int64) {
	return max(l.FrameBytes*3/4, 2*maxSendFrameBytes), max(l.FrameBytes/4, wire.MaxFrameBytes)
}

// Up to maxTurnedAway connections beyond the limit stay for a moment, to be told why they must go.
const (
	maxTurnedAway   = 32
	turnAwayTimeout = time.Second
)

// turnedAway is the session of such a connection.
type turnedAway struct{ conn *Conn }

func (s turnedAway) Serve(request *wire.Command) {
	s.conn.Refuse(request.Header, s.conn.server.errCrowded()).Send()
	s.conn.StopReading()
}

func (turnedAway) Close() {}

func (s *Server) errCrowded() error {
	return refusal.Unavailable.Errorf("this server has its limit of %d connections; "+
		"close idle clients, or raise its limits on open files (ulimit -n) and memory", s.limits.Connections)
}

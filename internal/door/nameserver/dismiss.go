package nameserver

import "time"

// dismissDelay lets a client finish the round of questions that it has begun.
const dismissDelay = time.Second

// dismissIfMasterless ends a client's connection to a name server that knows of no master. Such a
// name server may be cut off from a cluster that works, and Java asks another only once its
// connection has ended. If the others know no better, the client loses nothing.
func (s *session) dismissIfMasterless() {
	if !s.registry.Masterless() || s.dismissing.Swap(true) {
		return
	}
	time.AfterFunc(dismissDelay, func() {
		// A Java broker asks over the connection that keeps it registered.
		if s.registry.Masterless() && !s.registers.Load() {
			s.conn.StopReading()
		}
		s.dismissing.Store(false)
	})
}

// Package guard decides whether the process can outlive a panic. It can, unless the panic came
// while shared state was being changed, and its locks are how it tells:
//
//   - a deferred Unlock that runs during a panic stops the process, with the lock still held;
//   - a lock that the panic left held is found by [Survive], which then stops the process.
//
// Stopping is safe, since a restart recovers all that was acknowledged from the log.
package guard

import (
	"fmt"
	"os"
	"runtime/debug"
	"time"
)

// patience is how long a lock may stay held after a panic before it counts as abandoned.
var patience = 5 * time.Second

// Survive turns what recover returned into an error with the stack, once it has seen that no lock
// was abandoned. Call it from the deferred function that recovered.
func Survive(cause any) error {
	free := make(chan struct{})
	go func() {
		defer close(free)
		for _, m := range known.all() {
			m.await()
		}
	}()
	select {
	case <-free:
	case <-time.After(patience):
		Stop(cause)
	}
	return fmt.Errorf("a bug in Apogee, which is worth reporting: panic: %v\n%s", cause, debug.Stack())
}

// Stop ends the process for a panic that has left state in doubt. It does not panic again, because
// that could be recovered, and would run deferred calls that publish the state.
func Stop(cause any) {
	fmt.Fprintf(os.Stderr, "panic: %v\n\n%s\nApogee stops, because this panic came while shared state was being changed. "+
		"All that was acknowledged is safe: start it again, and report this bug.\n", cause, debug.Stack())
	os.Exit(2)
}

package guard

// A Turn is a lock that is held while waiting for a file, the network or time. Unlike with a mutex,
// testing/synctest can tell that a goroutine waits for it, so the simulator can stop the world there.
type Turn chan struct{}

// NewTurn returns a turn that nobody has.
func NewTurn() Turn { return make(Turn, 1) }

// Lock waits for the turn.
func (t Turn) Lock() { t <- struct{}{} }

// Unlock gives it up.
func (t Turn) Unlock() { <-t }

package sim

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/apogee/apogee/internal/sim/memdisk"
)

// A gate holds each change to the disk until the driver lets it go. So the seed, not Go's
// scheduler, orders the work of the log, the index and the rows.
type gate struct {
	mu      sync.Mutex
	waiting []*heldOp
	opened  bool

	// Pebble opens under a mutex that another of its goroutines wants, and synctest cannot see past
	// a mutex. So those operations are not held, and a cut among them is planned beforehand.
	rowsOpening, rowsOpen bool
	cutAfter              int
	cut                   func() *memdisk.Disk
	remains               *memdisk.Disk
}

func (g *gate) passesUnheld(op memdisk.Op) bool {
	switch during := activityOf(op); {
	case op.Path == DataDir+"/ballast": // under a mutex as well
		return true
	case during != checkpointing:
		g.rowsOpen = g.rowsOpen || g.rowsOpening && during == appending
		return false
	case g.rowsOpen:
		// Pebble's own log, always empty, is closed under its mutex. And when it lets go of an
		// obsolete file is a race of its own, which would keep seeds from replaying.
		return strings.HasSuffix(op.Path, ".log") || op.Kind == memdisk.Remove
	}
	g.rowsOpening = g.rowsOpening || strings.Contains(op.Path, "MANIFEST")
	if g.cutAfter--; g.cutAfter == -1 && g.cut != nil {
		g.remains = g.cut()
	}
	return true
}

// plannedCut returns what the planned cut left, if it has happened.
func (g *gate) plannedCut() *memdisk.Disk {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.remains
}

type heldOp struct {
	memdisk.Op
	verdict chan error
}

func (g *gate) wait(op memdisk.Op) error {
	g.mu.Lock()
	if g.opened || g.passesUnheld(op) {
		g.mu.Unlock()
		return nil
	}
	held := &heldOp{op, make(chan error, 1)}
	g.waiting = append(g.waiting, held)
	g.mu.Unlock()
	return <-held.verdict
}

// held returns the operations that wait, in an order that does not depend on their arrival.
func (g *gate) held() []*heldOp {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(g.waiting), func(a, b *heldOp) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Kind, b.Kind))
	})
}

func (g *gate) release(op *heldOp, verdict error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiting = slices.DeleteFunc(g.waiting, func(other *heldOp) bool { return other == op })
	op.verdict <- verdict
}

// open lets everything pass from now on.
func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, op := range g.waiting {
		op.verdict <- nil
	}
	g.waiting, g.opened = nil, true
}

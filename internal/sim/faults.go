package sim

import (
	"cmp"
	"slices"
	"strings"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/apogee/apogee/internal/sim/memdisk"
)

// An activity is what a file operation is part of.
type activity struct {
	name       string
	odds       int  // one such operation in so many meets a fault
	background bool // requests are answered without it
}

var (
	appending     = activity{"append", 60, false}
	rolling       = activity{"roll", 12, false}
	sealing       = activity{"seal", 10, true}
	checkpointing = activity{"checkpoint", 16, true}
	rewriting     = activity{"rewrite", 16, true}
	deleting      = activity{"deletion", 8, true}
)

const (
	// A start has dozens of operations, and must be able to finish.
	recoveryOdds = 60
	// Pebble takes about this many to open, and twice that if the rows are being rebuilt.
	openingOps = 20
	// The broker tries again within this time when the volume is full.
	fullDiskPause = 250 * time.Millisecond
)

// chooseLulls makes faults rare in some activities for a whole run. Otherwise the late steps of a
// long one, and whatever needs the broker to stay up, would seldom be reached.
func (s *sim) chooseLulls() {
	s.lulls = map[activity]int{}
	for _, a := range []activity{appending, rolling, sealing, checkpointing, rewriting, deleting} {
		s.lulls[a] = pick(s, 1, 1, 3, 20)
	}
}

func activityOf(op memdisk.Op) activity {
	switch in := func(dir string) bool { return strings.HasPrefix(op.Path, DataDir+"/"+dir) }; {
	case in("state"):
		return checkpointing
	case op.Kind == memdisk.Remove:
		return deleting
	case strings.Contains(op.Path, ".rows") || strings.Contains(op.Path, "kept-"):
		return rewriting
	case in("index"):
		return sealing
	case strings.HasSuffix(op.Path, ".log"):
		return appending
	}
	return rolling
}

// heldOps returns the file operations that wait, once the broker has nothing else to do.
func (s *sim) heldOps() []*heldOp {
	synctest.Wait()
	p := s.node.process
	if p == nil {
		return nil
	} else if remains := p.gate.plannedCut(); remains != nil {
		s.losePower(remains, p.phase)
		return nil
	}
	return p.gate.held()
}

func inBackground(op *heldOp) bool { return activityOf(op.Op).background }

// runDisk lets file operations go until there are none. If lazy, it leaves those in the background
// for later steps once it can, so that checkpoints fall behind.
func (s *sim) runDisk(lazy bool) {
	for {
		ops := s.heldOps()
		// A broker says that it has failed only once its background work has ended.
		if lazy && len(ops) > 0 && s.answered() && !s.node.process.wounded {
			ops = slices.DeleteFunc(ops, inBackground)
		}
		if len(ops) == 0 {
			return
		}
		s.release(pick(s, ops...))
	}
}

// nudgeDisk lets a few file operations go.
func (s *sim) nudgeDisk() {
	for ops := s.heldOps(); len(ops) > 0 && !s.oneIn(3); ops = s.heldOps() {
		s.release(pick(s, ops...))
	}
}

// release lets one operation go, or meets it with a fault.
func (s *sim) release(op *heldOp) {
	p, during := s.node.process, activityOf(op.Op)
	odds := during.odds * s.lulls[during]
	if p.phase == "recovery" {
		odds = recoveryOdds
	}
	s.note("  %s %s", op.Kind, op.Path)
	s.Counts["file operations"]++
	if op.Kind == memdisk.Write && slices.ContainsFunc(p.gate.held(), func(o *heldOp) bool { return o.Kind == memdisk.Sync && o.Path == op.Path }) {
		s.Counts["writes during a sync"]++
	}
	if s.calm || !s.oneIn(odds) {
		p.gate.release(op, nil)
		return
	}
	switch fault := s.random.IntN(10); {
	case fault == 0:
		s.kill()
	case fault <= 2 && p.phase == "" && (op.Kind == memdisk.Create || op.Kind == memdisk.Write) && s.oneIn(2):
		s.fail(op, syscall.ENOSPC) // which a broker that is serving must ride out
	case fault <= 2:
		p.wounded = true
		s.fail(op, pick(s, syscall.EIO, syscall.ENOSPC))
	default:
		s.losePower(s.planCut()(), cmp.Or(p.phase, during.name))
	}
}

func (s *sim) fail(op *heldOp, err syscall.Errno) {
	s.note("it fails: %v", err)
	s.Counts["failures of "+string(op.Kind)]++
	if s.node.process.gate.release(op, err); err == syscall.ENOSPC {
		s.Counts["failures for lack of space"]++
		time.Sleep(fullDiskPause)
	}
}

package sim

import (
	"cmp"
	"slices"
	"strings"
	"syscall"
	"testing/synctest"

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
	trimming      = activity{"trim", 12, true}
)

const (
	// A start has dozens of operations, and must be able to finish.
	recoveryOdds = 60
	// Pebble takes about this many to open.
	openingOps = 20
)

func activityOf(op memdisk.Op) activity {
	switch in := func(dir string) bool { return strings.HasPrefix(op.Path, DataDir+"/"+dir) }; {
	case in("state"):
		return checkpointing
	case op.Kind == memdisk.Remove:
		return trimming
	case in("index"):
		return sealing
	case strings.HasSuffix(op.Path, ".log"):
		return appending
	}
	return rolling
}

// canFail leaves out Pebble's manifest and its directory, whose failure ends the whole program.
func canFail(op memdisk.Op) bool {
	return activityOf(op) != checkpointing || strings.HasSuffix(op.Path, ".sst")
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
		if lazy && s.answered() {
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

// clearForOverlap prepares for a send that is written without waiting for the sync under way. Were
// that to roll the log, it would wait for the sync on a mutex, which synctest cannot see past.
func (s *sim) clearForOverlap() {
	for {
		ops := slices.DeleteFunc(s.heldOps(), inBackground)
		if len(ops) == 0 {
			return
		}
		syncing := len(ops) == 1 && ops[0].Kind == memdisk.Sync && activityOf(ops[0].Op) == appending
		if syncing && s.node.process.gate.logEnd < s.node.config.SegmentBytes {
			s.Counts["writes during a sync"]++
			return
		}
		s.release(pick(s, ops...))
	}
}

// release lets one operation go, or meets it with a fault.
func (s *sim) release(op *heldOp) {
	p, during := s.node.process, activityOf(op.Op)
	if p.phase == "recovery" {
		during.odds = recoveryOdds
	}
	s.note("  %s %s", op.Kind, op.Path)
	s.Counts["file operations"]++
	if s.calm || !s.oneIn(during.odds) {
		p.gate.release(op, nil)
		return
	}
	switch fault := s.random.IntN(10); {
	case fault == 9:
		s.kill()
	case fault < 2 && canFail(op.Op):
		err := pick(s, syscall.EIO, syscall.ENOSPC)
		s.note("it fails: %v", err)
		s.Counts["failures of "+string(op.Kind)]++
		p.wounded = true
		p.gate.release(op, err)
	default:
		s.losePower(s.planCut()(), cmp.Or(p.phase, during.name))
	}
}

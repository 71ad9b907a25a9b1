package commitlog

import (
	"fmt"
	"slices"

	"github.com/apogee/apogee/internal/disk"
)

// Truncate drops the entries from the given one on, durably. After an error the log must be closed.
//
// Erasing them in place would take many writes, and what a crash left would look like damage.
// Instead a new segment starts with that entry. A segment ends where the next one starts, so the
// cut is one atomic step.
func (l *Log) Truncate(from uint64) error {
	if from < l.FirstIndex() || from > l.LastIndex() {
		return fmt.Errorf("cannot cut the log at entry %d: it has %d to %d", from, l.FirstIndex(), l.LastIndex())
	}
	prevTerm, err := l.Term(from - 1)
	if err != nil {
		return err
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if err := l.syncLocked(); err != nil {
		return err
	}
	// Windows neither removes nor replaces a file that is open.
	closed := l.file.Close()
	if l.older, l.file = nil, nil; closed != nil {
		return closed
	}
	l.Views.Forget(from)
	extents := l.Extents()
	// The last goes first, so that a crash leaves a prefix of the log.
	for _, e := range slices.Backward(extents) {
		if e.First > from {
			if err := l.Remove([]uint64{e.Number}); err != nil {
				return err
			} else if err := disk.SyncDir(l.files.FS, l.files.Dir); err != nil {
				return err
			}
		}
	}
	l.filesMu.Lock()
	l.segments = slices.DeleteFunc(l.segments, func(e Extent) bool { return e.First >= from })
	l.filesMu.Unlock()
	if err := l.createSegment(from, prevTerm); err != nil {
		return err
	}
	l.Views.Forget(from) // it may have replaced a file of that name
	l.written.Store(from - 1)
	l.synced.Store(from - 1)
	return nil
}

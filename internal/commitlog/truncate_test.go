package commitlog

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/sim/memdisk"
)

func padded(index, term uint64) Entry {
	return Entry{Index: index, Term: term, Data: fmt.Appendf(nil, "%200d of term %d", index, term)}
}

// Whatever a power cut leaves is the old log up to the cut or beyond, or the new one: never a mixture.
func TestTruncateSurvivesAPowerCutAtEveryOperation(t *testing.T) {
	const oldLast, newEntries = 14, 7 // five fill a segment
	for from := uint64(1); from <= oldLast; from++ {
		d := memdisk.New(from)
		l := open(t, d)
		for index := uint64(1); index <= oldLast; index++ {
			must(t, l.Append(padded(index, 1)))
		}
		must(t, l.Sync())

		truncated, durable, cuts := false, from-1, 0
		cut := func(op memdisk.Op) error {
			for seed, chance := range []float64{0, 0.3, 0.5, 0.5, 0.7, 1} {
				cuts++
				after := open(t, d.CutPower(uint64(seed+cuts), chance))
				last, term := after.LastIndex(), uint64(1)
				if last < durable {
					t.Fatalf("cutting at %d, before %v: %d entries are left of %d", from, op, last, durable)
				}
				for index := uint64(1); index <= last; index++ {
					got, err := after.Read(index)
					if index == from && (truncated || got.Term == 2) {
						term = 2
					}
					if err != nil || got.Term != term || !bytes.Equal(got.Data, padded(index, term).Data) {
						t.Fatalf("cutting at %d, before %v: entry %d has term %d (%v), want %d", from, op, index, got.Term, err, term)
					}
				}
				must(t, after.Append(padded(last+1, 3)))
			}
			return nil
		}
		d.Before = cut
		must(t, l.Truncate(from))
		if truncated = true; cuts == 0 || l.LastIndex() != from-1 {
			t.Fatalf("cutting at %d left %d entries, after %d power cuts", from, l.LastIndex(), cuts)
		}
		for index := from; index < from+newEntries; index++ {
			must(t, l.Append(padded(index, 2)))
			must(t, l.Sync())
			durable = index
		}
		must(t, cut(memdisk.Op{}))
	}
}

func TestTruncateRemovesNoOpenFile(t *testing.T) {
	fs := vfs.NewMem()
	fs.UseWindowsSemantics(true)
	l := open(t, fs)
	for index := uint64(1); index <= 14; index++ {
		must(t, l.Append(padded(index, 1)))
	}
	must(t, l.Truncate(3))
	must(t, l.Append(padded(3, 2)))
	if got, err := l.Read(3); err != nil || got.Term != 2 {
		t.Errorf("entry 3 has term %d (%v), want 2", got.Term, err)
	}
}

func TestTruncateRefusesEntriesThatTheLogLacks(t *testing.T) {
	l := open(t, memdisk.New(0))
	must(t, l.Append(padded(1, 1)))
	for _, from := range []uint64{0, 2} {
		if err := l.Truncate(from); err == nil || l.LastIndex() != 1 {
			t.Errorf("cutting at %d gave %v and left %d entries", from, err, l.LastIndex())
		}
	}
}

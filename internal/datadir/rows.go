package datadir

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/state"
	"github.com/apogee/apogee/internal/store"
)

const batchBytes = 1 << 20

// replaceRows makes a snapshot that covers the whole log, since kept files hold no rows.
// There may be millions, so they are put together on disk.
func (r *repair) replaceRows(ctx context.Context) (err error) {
	rows, err := state.Open(r.FS, r.fresh.join("state"), slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()
	base, err := r.loadBase(rows)
	if err != nil {
		return err
	}
	r.LostRows = r.LostRows || r.lastSkipped > base && len(r.LostRecords) > 0
	rows.StageMembers(replica.Alone(r.member).Encode())
	last, t := r.nextEntry-1, &tables{repair: r, rows: rows}
	replay := func() error { return r.replay(ctx, rows, base) }
	for _, step := range []func() error{replay, t.mendTopics, t.mendQueues, t.listHeld, func() error { return store.StageCounts(rows) }} {
		if err := cmp.Or(step(), rows.Commit(last)); err != nil {
			return err
		}
	}
	old, err := numbers(r.snapshots())
	if err != nil {
		return err
	}
	for _, number := range old {
		r.plan.SetAside = append(r.plan.SetAside, name(r.snapshots(), number))
	}
	r.plan.Remove, r.plan.Install = append(r.plan.Remove, "state"), append(r.plan.Install, name(r.snapshots(), last))
	w := commitlog.NewBundle(r.FS, r.fresh.snapshots().Path(last))
	if _, err := store.DumpRows(rows, w, func() bool { return true }); err != nil {
		w.Discard()
		return err
	}
	return w.Commit(commitlog.Range{First: 1, Next: last + 1})
}

func commitIfFull(rows *state.DB) error {
	if rows.StagedBytes() < batchBytes {
		return nil
	}
	return rows.Commit(0)
}

func stage(rows *state.DB, rec record.Record) error {
	return cmp.Or(store.StageRecord(rows, rec), commitIfFull(rows))
}

// loadBase fills rows from the best source, and returns the entry after which the log has to add to them.
func (r *repair) loadBase(rows *state.DB) (base uint64, err error) {
	if r.stateEntry > 0 && (r.stateEntry >= r.snapshot || r.snapshotDamaged && r.stateEntry+1 >= r.whole) {
		r.LostRows = r.stateEntry+1 < r.whole
		var failure error
		base, err = state.Inspect(r.FS, r.join("state"), func(key, value []byte) bool {
			rows.Stage(key, value)
			failure = commitIfFull(rows)
			return failure == nil
		})
		return base, cmp.Or(err, failure)
	}
	if r.snapshot != 0 {
		_, err = r.walkSnapshot(func(rec record.Record) error { return stage(rows, rec) })
	}
	if !r.snapshotDamaged {
		return r.snapshot, err
	}
	// Any unbroken end of the log can be applied again, and may bring back rows that the snapshot lost.
	r.LostRows = r.whole > 1
	return r.whole - 1, err
}

// replay applies the intact changes of the entries after base.
func (r *repair) replay(ctx context.Context, rows *state.DB, base uint64) error {
	lostFrom := map[int64]bool{}
	for _, span := range r.LostRecords {
		lostFrom[span.First] = true
	}
	for i, p := range r.parts {
		if p.number == 0 || p.kept() || p.Next <= base+1 {
			continue
		}
		if err := r.step(ctx, "saving rows", i, len(r.parts)); err != nil {
			return err
		}
		err := r.reread(p, func(rec record.Record, entry uint64) error {
			var m message.Stored
			if entry > base && rec.ChangesRows() {
				return stage(rows, rec)
			} else if entry > base && lostFrom[rec.LogOffset()+1] && rec.Message(&m) == nil && m.Queue.IsHeld() {
				rows.Stage(heldRow(&m)) // it was the next record, and without it the message would never be delivered
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/store"
)

// workshop is the directory in which a repair makes its new files.
const workshop = "repair.tmp"

// Repair is Check, and then makes a damaged directory sound. If an earlier repair was interrupted,
// it finishes that one and returns its report.
func Repair(ctx context.Context, d Dir) (*Report, error) {
	lock, err := d.lock()
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	if interrupted, err := readPlan(d); err != nil {
		return nil, err
	} else if interrupted != nil {
		return &interrupted.Report, interrupted.carryOut(d)
	}
	if err := d.FS.RemoveAll(d.join(workshop)); err != nil {
		return nil, err
	}
	s, err := newSurvey(ctx, d)
	if err != nil || len(s.Damage) == 0 {
		return &s.Report, err
	}
	r := &repair{survey: s, fresh: d.under(workshop)}
	if err := r.prepare(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("the repair has changed nothing: %w", err), d.FS.RemoveAll(r.fresh.Path))
	}
	if err := r.plan.write(d); err != nil {
		return nil, err
	}
	return &r.plan.Report, r.plan.carryOut(d)
}

// A repair makes the new files, and the plan that puts them in place.
type repair struct {
	*survey
	fresh Dir
	plan  plan
}

// name returns the path of a file of a series, within its data directory.
func name(s disk.Series, number uint64) string {
	return s.FS.PathJoin(s.FS.PathBase(s.Dir), s.FS.PathBase(s.Path(number)))
}

func (r *repair) prepare(ctx context.Context) error {
	if err := disk.MakeDir(r.FS, r.fresh.join("log")); err != nil {
		return err
	}
	r.member, r.term = cmp.Or(r.member, r.id, replica.NewID()), max(r.term, 1)
	if r.Shared { // it no longer has what it promised its group
		r.member, r.identityDamaged = replica.NewID(), true
	}
	if r.identityDamaged {
		r.plan.SetAside, r.plan.Install = append(r.plan.SetAside, "identity"), append(r.plan.Install, "identity")
		if err := replica.WriteIdentity(r.FS, r.fresh.join("identity"), r.member, r.term); err != nil {
			return err
		}
	}
	if r.logDamaged() || r.snapshotDamaged {
		for _, step := range []func(context.Context) error{r.replaceParts, r.replaceRows} {
			if err := step(ctx); err != nil {
				return err
			}
		}
	} else if r.stateDamaged {
		r.plan.Remove = append(r.plan.Remove, "state")
	}
	if len(r.LostRecords) > 0 {
		r.plan.Install = append(r.plan.Install, store.RestoredName)
		if err := disk.WriteFile(r.FS, r.fresh.join(store.RestoredName)); err != nil {
			return err
		}
	}
	for _, number := range r.spare {
		r.plan.SetAside = append(r.plan.SetAside, name(r.log(), number))
	}
	for _, number := range r.badIndexes {
		r.plan.Remove = append(r.plan.Remove, name(r.index(), number))
	}
	for n := 1; len(r.plan.SetAside) > 0 && r.plan.Aside == ""; n++ {
		if aside := fmt.Sprintf("damaged-%d", n); !r.has(aside) {
			r.plan.Aside, r.Originals = aside, r.join(aside)
		}
	}
	r.Repaired = true
	r.plan.Report = r.Report
	return nil
}

// replaceParts makes a kept file for each damaged part.
func (r *repair) replaceParts(ctx context.Context) error {
	first := slices.IndexFunc(r.parts, func(p *part) bool { return p.damaged })
	if first < 0 {
		return r.syncLast()
	}
	// Each index file builds on the one before, so all from the first damage on are made anew.
	sound := map[uint64]bool{}
	for _, p := range r.parts[:first] {
		sound[p.number] = true
	}
	for number := range r.indexed {
		if !sound[number] {
			r.plan.Remove = append(r.plan.Remove, name(r.index(), number))
		}
	}
	for i, p := range r.parts {
		if !p.damaged {
			continue
		}
		if err := r.step(ctx, "saving messages", i, len(r.parts)); err != nil {
			return err
		}
		if err := r.replace(p); err != nil {
			return err
		}
	}
	if !r.parts[len(r.parts)-1].damaged {
		return r.syncLast()
	}
	r.plan.Install = append(r.plan.Install, name(r.log(), r.nextEntry))
	return commitlog.StartSegment(r.fresh.log(), r.nextEntry, r.term)
}

func (r *repair) replace(p *part) error {
	r.lastKept++
	r.plan.Install = append(r.plan.Install, name(r.log(), r.lastKept))
	w := commitlog.NewBundle(r.FS, r.fresh.log().Path(r.lastKept))
	if p.number != 0 {
		r.plan.SetAside = append(r.plan.SetAside, name(r.log(), p.number))
		if err := r.reread(p, func(rec record.Record, _ uint64) error {
			if rec.Kind() == record.Message {
				w.Add(rec)
			}
			return nil
		}); err != nil {
			w.Discard()
			return err
		}
	}
	return w.Commit(p.Range)
}

// reread shows visit the records of a part that the survey accepted.
func (r *repair) reread(p *part, visit func(rec record.Record, entry uint64) error) error {
	next := p.FirstLogOffset
	_, err := r.walk(p, func(int64, uint64) {}, func(rec record.Record, _ int64, entry uint64) error {
		if rec.LogOffset() < next {
			return nil
		}
		next = rec.LogOffset() + 1
		return visit(rec, entry)
	})
	return err
}

// syncLast makes sure of the last segment, since the new snapshot vouches for all its entries.
func (r *repair) syncLast() error {
	f, err := r.FS.OpenReadWrite(r.log().Path(r.parts[len(r.parts)-1].number), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

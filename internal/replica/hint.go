package replica

import (
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
)

const (
	hintMagic    = "APGH"
	hintInterval = time.Second
)

// A hint is what a copy lately knew, and Raft would have it forget at a restart. Raft's safety does
// not depend on it. With it, a follower that crashes while there is no leader still serves what it
// served before, knows who votes, and can tell a member whose disk has gone back in time.
type hint struct {
	Applied   Mark
	ID, Epoch uint64 // the marks hold for no other, since a promotion cuts logs back
	Marks     [MaxMembers]memberMark
}

func (r *Replica) presentHint() hint {
	h := hint{Applied: Mark{r.storage.applied, r.appliedTerm}, ID: r.id, Epoch: Epoch(r.storage.identity.Term)}
	for i, m := range r.roster.Members[:min(len(r.roster.Members), MaxMembers)] {
		if p := r.byID[m.ID]; p != nil {
			h.Marks[i] = memberMark{m.ID, p.mark}
		}
	}
	return h
}

// A hintFile is written in place, within one sector, and its failures are ignored.
type hintFile struct {
	fs      vfs.FS
	path    string
	file    vfs.File
	written hint
	at      time.Time
}

// read returns what still fits the storage: a committed entry or 0, and the other members' marks.
func (f *hintFile) read(s *storage) (committed uint64, marks map[uint64]Mark) {
	var h hint
	if disk.ReadHeader(f.fs, f.path, hintMagic, &h) != nil {
		return 0, nil
	}
	if marks = map[uint64]Mark{}; h.ID == s.identity.ID && h.Epoch == Epoch(s.identity.Term) {
		for _, m := range h.Marks {
			marks[m.Member] = m.Mark
		}
	}
	if m := h.Applied; m.Index >= s.log.FirstIndex() && m.Index <= s.log.LastIndex() {
		if term, err := s.log.Term(m.Index); err == nil && term == m.Term {
			committed = m.Index
		}
	}
	return committed, marks
}

func (f *hintFile) write(h hint) {
	if h != f.written && h.Applied.Index > 0 && time.Since(f.at) >= hintInterval {
		f.put(h)
	}
}

// keep is for a change of members. A copy that forgot the last one could wait for ever for a vote
// that it no longer needs, or not know that it has one.
func (f *hintFile) keep(h hint) {
	if f.put(h); f.file != nil && f.file.Sync() == nil {
		_ = disk.SyncDir(f.fs, f.fs.PathDir(f.path))
	}
}

func (f *hintFile) put(h hint) {
	if f.written, f.at = h, time.Now(); f.file == nil {
		file, err := f.fs.OpenReadWrite(f.path, vfs.WriteCategoryUnspecified)
		if err != nil {
			return
		}
		f.file = file
	}
	_, _ = f.file.WriteAt(disk.EncodeHeader(hintMagic, h), 0)
}

func (f *hintFile) close() {
	if f.file != nil {
		_ = f.file.Close()
	}
}

package datadir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/store"
)

const repairAdvice = "a repair was interrupted; finish it with apogee check --repair\n"

// A plan is the changes that end a repair. While it is on disk no broker opens the directory, and
// it can be carried out again from the top. Its paths are relative to the data directory.
type plan struct {
	Aside    string   // where the originals go
	SetAside []string // first
	Remove   []string // then derived data
	Install  []string // last, from the workshop
	Report   Report
}

func (p *plan) write(d Dir) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return disk.WriteFile(d.FS, d.join(store.UnfinishedName), []byte(repairAdvice), text)
}

// readPlan returns the plan of an interrupted repair, or nil.
func readPlan(d Dir) (*plan, error) {
	if !d.has(store.UnfinishedName) {
		return nil, nil
	}
	f, err := d.FS.Open(d.join(store.UnfinishedName))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(f)
	if err = errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	text, ours := bytes.CutPrefix(text, []byte(repairAdvice))
	if !ours {
		return nil, store.CheckFinished(d.FS, d.Path)
	}
	p := new(plan)
	if err := json.Unmarshal(text, p); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; restore the directory from a backup", d.join(store.UnfinishedName), err)
	}
	return p, nil
}

func (p *plan) carryOut(d Dir) error {
	if err := p.apply(d); err != nil {
		return fmt.Errorf("the repair is unfinished: %w; fix that, and run it again", err)
	}
	return nil
}

func (p *plan) apply(d Dir) error {
	aside, fresh := d.under(p.Aside), d.under(workshop)
	for _, name := range p.SetAside {
		// With the new file in place, that under this name is no longer the original.
		if replaced := slices.Contains(p.Install, name) && (aside.has(name) || !fresh.has(name)); !replaced {
			if err := move(d, aside, name); err != nil {
				return err
			}
		}
	}
	for _, name := range p.Remove {
		if err := d.FS.RemoveAll(d.join(name)); err != nil {
			return err
		}
	}
	for _, name := range p.Install {
		if err := move(fresh, d, name); err != nil {
			return err
		}
	}
	if p.Aside != "" {
		report, err := json.MarshalIndent(p.Report, "", "  ")
		if err = errors.Join(err, disk.MakeDir(d.FS, aside.Path)); err == nil {
			err = disk.WriteFile(d.FS, aside.join("report.json"), report)
		}
		if err != nil {
			return err
		}
	}
	if d.has("index") {
		if err := disk.SyncDir(d.FS, d.join("index")); err != nil {
			return err
		}
	}
	for _, name := range []string{workshop, store.UnfinishedName} {
		if err := errors.Join(d.FS.RemoveAll(d.join(name)), disk.SyncDir(d.FS, d.Path)); err != nil {
			return err
		}
	}
	return nil
}

// move renames a file, if it is still there. The new name is made durable before the old one's absence.
func move(from, to Dir, name string) error {
	fs := from.FS
	if err := disk.MakeDir(fs, fs.PathDir(to.join(name))); err != nil {
		return err
	}
	if from.has(name) {
		if err := fs.Rename(from.join(name), to.join(name)); err != nil {
			return err
		}
	}
	for _, dir := range []Dir{to, from} {
		if parent := fs.PathDir(name); dir.has(parent) {
			if err := disk.SyncDir(fs, dir.join(parent)); err != nil {
				return err
			}
		}
	}
	return nil
}

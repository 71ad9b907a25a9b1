package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/replica"
)

// A copy that needs entries which retention has taken gets another copy's files instead: the kept
// files, the snapshot of the rows, and the segments as far as the snapshot. Raft sends the rest.
// They gather in a directory named for their source, while the store goes on, and one rename then
// commits them to taking the log's place.
const (
	incomingPrefix = "incoming-"
	arrivedName    = "arrived"
)

// maxAbsence is how long retention leaves segments whole for a copy that makes no progress.
const maxAbsence = time.Hour

// holders is how far each other member had got, and since when. Reclaim owns it.
type holders map[uint64]holder

type holder struct {
	has   uint64
	since time.Time
}

// neededAfter returns the entry after which some member that may return has yet to get the log.
func (s *Store) neededAfter() uint64 {
	needed, next, now := uint64(math.MaxUint64), holders{}, s.options.Clock.Now()
	copying := s.copied.Swap(false)
	for id, p := range s.replica.Status().Peers {
		if next[id] = s.holders[id]; next[id].has != p.Has || next[id].since.IsZero() || p.CaughtUp || copying {
			next[id] = holder{p.Has, now}
		}
		if now.Sub(next[id].since) < maxAbsence {
			needed = min(needed, p.Has)
		}
	}
	s.holders = next
	return needed
}

// A Manifest lists the files that stand for a log up to an entry.
type Manifest struct {
	Source  uint64       `json:"source,string"` // a member
	Through replica.Mark `json:"through"`
	Files   []File       `json:"files"`
}

// A File is the start of a file under log/. Those bytes never change, though it may be removed.
type File struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

var logFileName = regexp.MustCompile(`^(kept-)?\d{1,20}\.(log|rows)$`)

func (s *Store) pathIn(dir, name string) (string, error) {
	if !logFileName.MatchString(name) {
		return "", fmt.Errorf("%.100q is not the name of a file of the log", name)
	}
	return s.options.FS.PathJoin(s.options.Dir, dir, name), nil
}

// Manifest returns what a copy that is behind this one's first entry needs.
func (s *Store) Manifest(ctx context.Context) (*Manifest, error) {
	select {
	case s.reclaiming <- struct{}{}:
		defer s.reclaiming.Unlock()
	case <-ctx.Done():
		return nil, errors.New("retention is rewriting files; try again")
	}
	m := &Manifest{Source: s.replica.Status().ID, Through: replica.Mark{Index: s.snapshot.Load()}}
	if m.Through.Index == 0 {
		return nil, errors.New("the log is whole, so there is nothing to copy")
	}
	var err error
	if m.Through.Term, err = s.replica.TermAt(ctx, m.Through.Index); err != nil {
		return nil, err
	}
	add := func(path string, bytes int64) {
		if info, failure := s.options.FS.Stat(path); failure != nil {
			err = failure
		} else if bytes == 0 {
			bytes = info.Size()
		}
		m.Files = append(m.Files, File{s.options.FS.PathBase(path), bytes})
	}
	for _, e := range s.log.Extents() {
		if e.Next != 0 && e.Next-1 <= m.Through.Index {
			add(s.log.Path(e.Number), 0)
			continue
		}
		// The log must end in a segment, even if that has no entry.
		end, failure := s.replica.EndOf(ctx, e.First, m.Through.Index)
		add(s.log.Path(e.Number), end)
		err = errors.Join(err, failure)
		break
	}
	add(s.snapshots.Path(m.Through.Index), 0)
	return m, err
}

// OpenFile opens a file of a manifest.
func (s *Store) OpenFile(name string) (vfs.File, error) {
	path, err := s.pathIn("log", name)
	if err != nil {
		return nil, err
	}
	s.copied.Store(true)
	return s.options.FS.Open(path)
}

func (m *Manifest) dir() string { return fmt.Sprintf("%s%x", incomingPrefix, m.Source) }

// Missing returns the files of a manifest that have yet to be received, and removes whatever else
// earlier attempts have left.
func (s *Store) Missing(m *Manifest) (missing []File, err error) {
	files, dir := s.options.FS, s.path(m.dir())
	if err := errors.Join(s.dropIncoming(m.dir()), disk.MakeDir(files, dir)); err != nil {
		return nil, err
	}
	names, err := files.List(dir)
	missing = slices.Clone(m.Files)
	for _, name := range names {
		info, failure := files.Stat(files.PathJoin(dir, name))
		if failure != nil {
			return nil, failure
		} else if at := slices.Index(missing, File{name, info.Size()}); at >= 0 {
			missing = slices.Delete(missing, at, at+1)
		} else {
			err = errors.Join(err, files.Remove(files.PathJoin(dir, name)))
		}
	}
	return missing, err
}

// DropIncoming removes the files of a copy that is no longer needed.
func (s *Store) DropIncoming() error { return s.dropIncoming("") }

func (s *Store) dropIncoming(except string) error {
	names, err := s.options.FS.List(s.options.Dir)
	for _, name := range names {
		if strings.HasPrefix(name, incomingPrefix) && name != except {
			err = errors.Join(err, s.options.FS.RemoveAll(s.path(name)))
		}
	}
	return err
}

// Receive stores one file of a manifest, whole or not at all.
func (s *Store) Receive(m *Manifest, f File, content io.Reader) error {
	path, err := s.pathIn(m.dir(), f.Name)
	if err != nil {
		return err
	}
	draft, chunk := disk.NewDraft(s.options.FS, path), make([]byte, min(f.Bytes, 1<<20))
	for left := f.Bytes; left > 0; left -= int64(len(chunk)) {
		chunk = chunk[:min(left, int64(len(chunk)))]
		if _, err := io.ReadFull(content, chunk); err != nil {
			draft.Discard()
			return fmt.Errorf("receiving %s: %w", f.Name, err)
		}
		draft.Append(chunk)
	}
	return draft.Commit()
}

// Install has the next Open take a manifest's files for the log. It is for a store that has not
// been run. If the log has got that far by itself, it may have promised more, so it stays.
func (s *Store) Install(m *Manifest) error {
	if s.replica.Holds(m.Through) {
		return s.DropIncoming()
	}
	// Another fetch may have begun before the store stopped, and removed some. They are fetched again.
	if missing, err := s.Missing(m); err != nil || len(missing) > 0 {
		return err
	}
	files := s.options.FS
	if err := errors.Join(disk.SyncDir(files, s.path(m.dir())), files.Rename(s.path(m.dir()), s.path(arrivedName))); err != nil {
		return err
	}
	return disk.SyncDir(files, s.options.Dir)
}

// finishReplacing puts files that have arrived in the log's place. After a crash it starts again.
func (s *Store) finishReplacing() error {
	files := s.options.FS
	if _, err := files.Stat(s.path(arrivedName)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return inOrder(
		func() error { return disk.SyncDir(files, s.options.Dir) },
		func() error { return files.RemoveAll(s.path("state")) },
		func() error { return files.RemoveAll(s.path("index")) },
		func() error { return files.RemoveAll(s.path("log")) },
		func() error { return disk.SyncDir(files, s.options.Dir) },
		func() error { return files.Rename(s.path(arrivedName), s.path("log")) },
		func() error { return disk.SyncDir(files, s.options.Dir) },
	)
}

// inOrder stops at the first failure.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

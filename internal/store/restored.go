package store

import (
	"errors"

	"github.com/apogee/apogee/internal/disk"
)

// RestoredName is that of an empty file which a backup or a repair leaves: consumers may have read
// further than this log goes.
const RestoredName = "restored"

// Restored reports whether the directory has that file.
func (s *Store) Restored() bool {
	_, err := s.options.FS.Stat(s.path(RestoredName))
	return err == nil
}

// ForgetRestored removes it, once a leader has logged what it needs to know.
func (s *Store) ForgetRestored() error {
	return errors.Join(s.options.FS.Remove(s.path(RestoredName)), disk.SyncDir(s.options.FS, s.options.Dir))
}

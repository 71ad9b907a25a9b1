//go:build !linux

package disk

import "github.com/cockroachdb/pebble/v2/vfs"

// Cached reports whether the byte at offset can be read without waiting for the disk.
// Only Linux is asked.
func (v *View) Cached(int64) bool { return true }

// Load is a hint that bytes are about to be read.
func (v *View) Load(int64, int) {}

func (v *View) evict(vfs.File, int64, int64) {}

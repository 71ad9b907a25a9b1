//go:build !unix

package disk

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func canMap(vfs.File) bool                    { return false }
func mapFile(vfs.File, int64) ([]byte, error) { return nil, errors.ErrUnsupported }
func unmap([]byte)                            {}

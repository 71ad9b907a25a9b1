//go:build unix

package disk

import (
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

func canMap(f vfs.File) bool { return f.Fd() != vfs.InvalidFd }

// mapFile may map more than the file holds: pages become readable as the file grows.
func mapFile(f vfs.File, size int64) ([]byte, error) {
	content, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	return content, os.NewSyscallError("mmap", err)
}

func unmap(content []byte) { _ = unix.Munmap(content) }

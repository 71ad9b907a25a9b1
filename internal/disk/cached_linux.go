package disk

import (
	"os"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

var pageSize = int64(os.Getpagesize())

// Cached reports whether the byte at offset can be read without waiting for the disk.
func (v *View) Cached(offset int64) bool {
	if !v.mapped || offset >= int64(len(v.content)) {
		return true
	}
	var status byte
	page := unsafe.Pointer(&v.content[offset&^(pageSize-1)])
	_, _, errno := unix.RawSyscall(unix.SYS_MINCORE, uintptr(page), 1, uintptr(unsafe.Pointer(&status)))
	return errno != 0 || status&1 != 0
}

// Load waits for the disk in a system call, during which Go runs other goroutines in this one's
// place; it cannot do that during a page fault. If it fails, touching the bytes loads them.
func (v *View) Load(offset int64, n int) {
	if end := offset + int64(n); v.mapped && end <= int64(len(v.content)) {
		_ = unix.Madvise(v.content[offset&^(pageSize-1):end], unix.MADV_POPULATE_READ)
	}
}

// evict asks the kernel to take synced bytes out of the page cache, which it does only for pages
// that are not mapped. It is advice, so errors do not matter.
func (v *View) evict(f vfs.File, offset, n int64) {
	if v.mapped && offset+n <= int64(len(v.content)) {
		_ = unix.Madvise(v.content[offset:offset+n], unix.MADV_DONTNEED)
		_ = unix.Fadvise(int(f.Fd()), offset, n, unix.FADV_DONTNEED)
	}
}

//go:build linux

package rig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Evict drops the files under dir from the page cache, except for pages that are mapped.
func Evict(dir string) error {
	return eachFile(dir, func(file *os.File) error {
		return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	})
}

// Chill drops all of the server's data from the page cache, also what it has mapped, without
// a restart, which would cool a JVM as well.
func (s *Server) Chill() error {
	if err := eachFile(s.Dir, (*os.File).Sync); err != nil { // only clean pages can go
		return err
	}
	dir, err := filepath.EvalSymlinks(s.Dir)
	if err != nil {
		return err
	}
	for _, pid := range s.Processes {
		if err := pageOut(pid, dir); err != nil {
			return fmt.Errorf("cannot evict the pages that process %d has mapped: %w; that takes Linux 5.10 and CAP_SYS_NICE", pid, err)
		}
	}
	return Evict(s.Dir)
}

func pageOut(pid int, dir string) error {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return err
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(process) }() // nothing was written to it
	for line := range strings.Lines(string(maps)) {
		var from, to uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &from, &to); err != nil || !strings.Contains(line, dir+"/") {
			continue
		}
		span := [2]uintptr{from, to - from} // an iovec, of addresses that are not this process's
		_, _, errno := unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(process), uintptr(unsafe.Pointer(&span)), 1, unix.MADV_PAGEOUT, 0, 0)
		if errno != 0 && errno != unix.ENOMEM { // which says that it has been unmapped since
			return errno
		}
	}
	return nil
}

func eachFile(dir string, use func(*os.File) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var file *os.File
			if file, err = os.Open(path); err == nil {
				err = errors.Join(use(file), file.Close())
			}
		}
		if errors.Is(err, fs.ErrNotExist) { // the server is running
			return nil
		}
		return err
	})
}

//go:build linux

package rig

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apogee/apogee/internal/bench/proc"
)

// Processes are the ids of all that make up a server. One that has died reads as zero, and
// fails the load that is running.
type Processes []int

// CPU returns their user and system time. It reads each one's CPU clock, since /proc counts in
// ticks of 10 ms, too coarse for a short window.
func (all Processes) CPU() (total time.Duration) {
	for _, pid := range all {
		const schedulerClock = 2
		var used unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|schedulerClock), &used) == nil { // the id that clock_getcpuclockid gives
			total += time.Duration(used.Nano())
		}
	}
	return total
}

// Compiling returns the part of their CPU time that went to a JVM's compilers.
func (all Processes) Compiling() (total time.Duration) {
	for _, pid := range all {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
		for _, thread := range threads {
			if name, _ := os.ReadFile(thread + "/comm"); strings.Contains(string(name), " CompilerThre") { // C1 or C2, cut at 15 bytes
				var nanos time.Duration
				times, _ := os.ReadFile(thread + "/schedstat")
				_, _ = fmt.Sscan(string(times), &nanos) // a thread that has ended reads as zero
				total += nanos
			}
		}
	}
	return total
}

// AnonymousBytes is their memory without mapped files.
func (all Processes) AnonymousBytes() (total float64) {
	for _, pid := range all {
		total += proc.AnonymousBytes(pid)
	}
	return total
}

// AnonymousMB is AnonymousBytes in millions.
func (all Processes) AnonymousMB() float64 { return all.AnonymousBytes() / 1e6 }

// PeakMB samples anonymous memory while work runs.
func (all Processes) PeakMB(work func()) (peak float64) {
	var wg sync.WaitGroup
	done := make(chan struct{})
	wg.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ; {
			select {
			case <-tick:
				peak = max(peak, all.AnonymousMB())
			case <-done:
				return
			}
		}
	})
	work()
	close(done)
	wg.Wait()
	return max(peak, all.AnonymousMB())
}

// DiskBytes returns how much they have read from disks and written to them.
func (all Processes) DiskBytes() (read, written float64, err error) {
	for _, pid := range all {
		for name, total := range map[string]*float64{"read_bytes": &read, "write_bytes": &written} {
			path := fmt.Sprintf("/proc/%d/io", pid)
			bytes, err := strconv.ParseFloat(proc.Field(path, name), 64)
			if err != nil {
				return 0, 0, fmt.Errorf("%s gives no %s; the server must be running, on a kernel with I/O accounting", path, name)
			}
			*total += bytes
		}
	}
	return read, written, nil
}

// DiskUse counts blocks, because RocketMQ's files are sparse. It skips files that vanish.
func DiskUse(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
		return nil
	})
	return bytes
}

// Hardware describes the machine, and the disk that dir is on.
func Hardware(dir string) string {
	firstLine := func(name string, args ...string) string {
		output, err := exec.Command(name, args...).Output()
		if err != nil {
			return "(no " + name + ")"
		}
		line, _, _ := strings.Cut(string(output), "\n")
		return strings.Join(strings.Fields(line), " ")
	}
	return fmt.Sprintf("%s, %s cores, %.0f GiB; %s; %s; %s; %s",
		proc.Field("/proc/cpuinfo", "model name"), firstLine("nproc", "--all"), proc.Bytes("/proc/meminfo", "MemTotal")/(1<<30),
		firstLine("findmnt", "-no", "FSTYPE,SOURCE", "-T", dir), firstLine("uname", "-sr"), runtime.Version(), firstLine("java", "--version"))
}

//go:build linux

package main

import (
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apogee/apogee/internal/bench/proc"
)

// processes are the ids of all that make up a server. One that has died reads as zero, and
// fails the load that is running.
type processes []int

// cpu returns their user and system time. It reads each one's CPU clock, since /proc counts in
// ticks of 10 ms, too coarse for a short window.
func (all processes) cpu() (total time.Duration) {
	for _, pid := range all {
		const schedulerClock = 2
		var used unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|schedulerClock), &used) == nil { // the id that clock_getcpuclockid gives
			total += time.Duration(used.Nano())
		}
	}
	return total
}

func (all processes) anonymousBytes() (total float64) {
	for _, pid := range all {
		total += proc.AnonymousBytes(pid)
	}
	return total
}

func (all processes) anonymousMB() float64 { return all.anonymousBytes() / 1e6 }

// peakMB samples anonymous memory while work runs.
func (all processes) peakMB(work func()) (peak float64) {
	var wg sync.WaitGroup
	done := make(chan struct{})
	wg.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ; {
			select {
			case <-tick:
				peak = max(peak, all.anonymousMB())
			case <-done:
				return
			}
		}
	})
	work()
	close(done)
	wg.Wait()
	return max(peak, all.anonymousMB())
}

// diskUse counts blocks, because RocketMQ's files are sparse. It skips files that vanish.
func diskUse(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
		return nil
	})
	return bytes
}

// hardware describes the machine, and the disk that dir is on.
func hardware(dir string) string {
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

package bench

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm sleeps to within microseconds. On Linux, Go's own timers round up to a millisecond,
// and spinning would take the core from the consumers; a timerfd wakes Go's poller on time.
type alarm struct {
	fd     int
	file   *os.File
	detach func() bool
	ticks  [8]byte
}

// newAlarm returns an alarm that no longer sleeps once ctx has ended.
func newAlarm(ctx context.Context) (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot create a timer: %w; check the limit on open files (ulimit -n)", err)
	}
	a := &alarm{fd: fd, file: os.NewFile(uintptr(fd), "timerfd")}
	a.detach = context.AfterFunc(ctx, func() { _ = a.file.SetReadDeadline(epoch) })
	return a, nil
}

// sleepUntil reports whether the time came.
func (a *alarm) sleepUntil(at time.Duration) bool {
	wait := at - now()
	if wait <= 0 {
		return true
	}
	err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil)
	if err == nil {
		_, err = a.file.Read(a.ticks[:])
	}
	return err == nil
}

func (a *alarm) close() {
	a.detach()
	_ = a.file.Close()
}

package bench

import (
	"time"

	"golang.org/x/sys/windows"
)

// ownCPU returns the user and system time that this process has used.
func ownCPU() time.Duration {
	var created, exited, system, user windows.Filetime
	_ = windows.GetProcessTimes(windows.CurrentProcess(), &created, &exited, &system, &user) // fails only on a bad handle
	return span(system) + span(user)
}

// span differs from Filetime.Nanoseconds, which takes the count for a date.
func span(t windows.Filetime) time.Duration {
	return time.Duration(int64(t.HighDateTime)<<32|int64(t.LowDateTime)) * 100 * time.Nanosecond
}

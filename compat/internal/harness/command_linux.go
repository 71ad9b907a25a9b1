package harness

import (
	"os/exec"
	"syscall"
)

// Command is [exec.Command] for a child that must not outlive a test binary that panics or times out.
func Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

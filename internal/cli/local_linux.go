package cli

import "syscall"

// endsWithParent keeps a local cluster's nodes from outliving a command that is killed.
func endsWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

//go:build !linux

package cli

import "syscall"

// endsWithParent asks for nothing: only Linux can tie a child's life to its parent's.
func endsWithParent() *syscall.SysProcAttr { return nil }

//go:build unix

package harness

import "syscall"

// Pause sends SIGSTOP.
func (n *Node) Pause() { n.cluster.t.Helper(); n.must("pause", n.process.signal(syscall.SIGSTOP)) }

// Resume sends SIGCONT.
func (n *Node) Resume() { n.cluster.t.Helper(); n.must("resume", n.process.signal(syscall.SIGCONT)) }

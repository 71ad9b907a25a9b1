//go:build linux

package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
)

// profileWindow begins a profile, if one is wanted, and returns what waits for its end. A profile
// lasts whole seconds, and the wait leaves the server idle for what a short window does not fill.
func (t *trial) profileWindow(ctx context.Context, part string) (wait func()) {
	if !t.profile || t.warming || !t.side.ours() {
		return func() {}
	}
	t.profiles++
	prefix := filepath.Join(t.out, fmt.Sprint(strings.TrimSuffix(t.row.name+"."+part, "."), ".", t.profiles))
	ended := make(chan error, 1)
	go func() { ended <- t.running.Profile(ctx, max(1, int(t.Window.Seconds())), prefix) }()
	return func() {
		if err := <-ended; err != nil {
			t.note("a profile failed: %v", err)
		}
	}
}

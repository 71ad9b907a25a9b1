//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"strings"
	"sync"
)

// profiles takes one CPU profile at a time, as Go's runtime does.
type profiles struct {
	busy    sync.Mutex // held while one is taken; guards the rest
	taken   int
	failure error
}

// openWindow begins a profile if one is wanted and the last has ended. It lasts the window's whole seconds.
func (t *trial) openWindow(ctx context.Context, part string) {
	p := &t.profiles
	if !t.profile || t.warming || !t.side.ours() || !p.busy.TryLock() {
		return
	}
	p.taken++
	prefix := filepath.Join(t.out, fmt.Sprint(strings.TrimSuffix(t.row.name+"."+part, "."), ".", p.taken))
	log.Printf("%s: profiling into %s.*.pprof", t.side, prefix)
	go func(take func(context.Context, int, string) error) {
		defer p.busy.Unlock()
		p.failure = errors.Join(p.failure, take(ctx, max(1, int(t.Window.Seconds())), prefix))
	}(t.running.Profile)
}

// wait returns once no profile is being taken, with what went wrong since it last did.
func (p *profiles) wait() (err error) {
	p.busy.Lock()
	defer p.busy.Unlock()
	err, p.failure = p.failure, nil
	return err
}

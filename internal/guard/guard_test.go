package guard_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/guard/guardtest"
)

func TestPanicUnderALockStopsTheProcess(t *testing.T) {
	var (
		m  guard.Mutex
		rw guard.RWMutex
	)
	abandon := func(lock func()) func() {
		return func() {
			guard.SetPatience(10 * time.Millisecond)
			lock()
			panic("planted")
		}
	}
	for name, f := range map[string]func(){
		"deferred":         func() { m.Lock(); defer m.Unlock(); panic("planted") },
		"deferred writer":  func() { rw.Lock(); defer rw.Unlock(); panic("planted") },
		"abandoned":        abandon(m.Lock),
		"abandoned writer": abandon(rw.Lock),
		"abandoned reader": abandon(rw.RLock),
	} {
		t.Run(name, func(t *testing.T) { guardtest.WantStop(t, "planted", f) })
	}
}

func TestOtherPanicsAreSurvived(t *testing.T) {
	var (
		busy  guard.Mutex
		read  guard.RWMutex
		other sync.WaitGroup
	)
	busy.Lock()
	other.Go(func() {
		time.Sleep(10 * time.Millisecond)
		busy.Unlock()
	})
	defer other.Wait()
	defer func() {
		if text := guard.Survive(recover()).Error(); !strings.Contains(text, "planted") || !strings.Contains(text, "guard_test.go") {
			t.Errorf("the error lacks the cause or its place: %s", text)
		}
	}()
	read.RLock()
	defer read.RUnlock()
	panic("planted")
}

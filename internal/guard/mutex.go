package guard

import (
	"runtime"
	"sync"
	"sync/atomic"
	"weak"
)

// A Mutex is a sync.Mutex around state that a panic must not leave half changed.
// Defer its Unlock directly, not inside a function literal, or it cannot see the panic.
type Mutex struct {
	mu    sync.Mutex
	entry entry
}

// Lock locks m.
func (m *Mutex) Lock() {
	if !m.entry.listed.Load() {
		known.add(&m.entry, &m.mu)
	}
	m.mu.Lock()
}

// Unlock unlocks m, or stops the process if it was deferred and a panic is under way.
func (m *Mutex) Unlock() {
	if cause := recover(); cause != nil {
		Stop(cause)
	}
	m.mu.Unlock()
}

// An RWMutex is the same for sync.RWMutex. A reader changes nothing, so its panic stops the
// process only if it leaves the lock held.
type RWMutex struct {
	mu    sync.RWMutex
	entry entry
}

// Lock locks m for writing.
func (m *RWMutex) Lock() {
	if !m.entry.listed.Load() {
		known.add(&m.entry, &m.mu)
	}
	m.mu.Lock()
}

// Unlock is as [Mutex.Unlock].
func (m *RWMutex) Unlock() {
	if cause := recover(); cause != nil {
		Stop(cause)
	}
	m.mu.Unlock()
}

// RLock locks m for reading.
func (m *RWMutex) RLock() {
	if !m.entry.listed.Load() {
		known.add(&m.entry, &m.mu)
	}
	m.mu.RLock()
}

// RUnlock undoes RLock.
func (m *RWMutex) RUnlock() { m.mu.RUnlock() }

// An entry lists its lock at first use, so that a zero lock is ready and none can be forgotten.
type entry struct {
	listed atomic.Bool
	lock   sync.Locker
}

func (e *entry) await() {
	e.lock.Lock()
	defer e.lock.Unlock()
}

// A roster holds entries weakly, so that it keeps no stopped broker alive.
type roster struct{ entries sync.Map }

var known roster

func (r *roster) add(e *entry, lock sync.Locker) {
	if e.listed.CompareAndSwap(false, true) {
		e.lock = lock
		key := weak.Make(e)
		r.entries.Store(key, nil)
		runtime.AddCleanup(e, func(key weak.Pointer[entry]) { r.entries.Delete(key) }, key)
	}
}

func (r *roster) all() (entries []*entry) {
	for key := range r.entries.Range {
		pointer, _ := key.(weak.Pointer[entry])
		if e := pointer.Value(); e != nil {
			entries = append(entries, e)
		}
	}
	return entries
}

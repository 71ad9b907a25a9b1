package client

import (
	"context"
	"sync"
	"time"
)

// A signal wakes one goroutine, and is not lost if that is busy.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A turn is a lock that is held across requests. Unlike a mutex, it lets testing/synctest's time pass.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) Lock()   { t <- struct{}{} }
func (t turn) Unlock() { <-t }

func (t turn) TryLock() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// each runs f for all items, several at a time.
func each[T any](items []T, f func(T)) {
	var running sync.WaitGroup
	slots := make(chan struct{}, atOnce)
	for _, item := range items {
		slots <- struct{}{}
		running.Go(func() {
			f(item)
			<-slots
		})
	}
	running.Wait()
}

// tryEach is each for an f that can fail. It returns one of the errors.
func tryEach[T any](items []T, f func(T) error) error {
	failure := make(chan error, 1)
	each(items, func(item T) {
		if err := f(item); err != nil {
			select {
			case failure <- err:
			default:
			}
		}
	})
	close(failure)
	return <-failure
}

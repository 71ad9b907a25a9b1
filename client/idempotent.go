package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"
)

// A Ledger remembers which business keys have been handled, for every member of a group. Each
// method must be atomic: one SQL statement, say, or one Redis script.
type Ledger interface {
	// Claim gives a key to an owner until a time, unless the key is done or another's claim has time left.
	Claim(ctx context.Context, key, owner string, until time.Time) (Claim, error)
	// Finish marks a key as done, whoever has it.
	Finish(ctx context.Context, key string) error
	// Release ends a claim, if it is still this owner's and the key is not done.
	Release(ctx context.Context, key, owner string) error
}

// A Claim is a ledger's answer.
type Claim int

// The answers.
const (
	Busy    Claim = iota // another owner has the key
	Granted              // the caller has it now
	Done                 // it has been handled
)

// Idempotent returns a handler that calls h only for keys that the ledger does not have as done, and
// never twice at once for one key. h has at most lease to return, after which its context ends
// and another delivery can take over.
//
// If a process dies between h's return and the ledger's Finish, h is called again. To rule that out
// too, have h mark the key as done in the same database transaction as its own changes.
func Idempotent(ledger Ledger, lease time.Duration, key func(*Delivery) string, h Handler) Handler {
	return func(ctx context.Context, d *Delivery) error {
		k, owner, until := key(d), rand.Text(), time.Now().Add(lease)
		if k == "" { // all such messages would count as one
			return fmt.Errorf("%w: it has no business key", ErrDeadLetter)
		} else if lease <= 0 {
			return invalid("the lease of an idempotent handler is %s; give it longer than the handler takes", lease)
		}
		switch claim, err := ledger.Claim(ctx, k, owner, until); {
		case err != nil:
			return fmt.Errorf("cannot claim %q: %w", k, err)
		case claim == Done:
			return nil
		case claim != Granted: // the other may yet fail, so this one must come again
			return fmt.Errorf("%q is being handled elsewhere", k)
		}
		leased, cancel := context.WithDeadline(ctx, until)
		err := h.safely(leased, d)
		cancel()
		after, cancel := context.WithTimeout(context.WithoutCancel(ctx), lease)
		defer cancel()
		if err != nil {
			return errors.Join(err, ledger.Release(after, k, owner))
		}
		// Failing the delivery would bring the very repeat that this is to prevent.
		for ledger.Finish(after, k) != nil && sleep(after, retryPause) && ctx.Err() == nil {
		}
		return nil
	}
}

// A MemoryLedger is a [Ledger] for one process, and for tests. Its zero value is ready for use. It
// remembers at least the last 100,000 keys.
type MemoryLedger struct {
	mu           sync.Mutex
	claims       map[string]memoryClaim
	newer, older map[string]bool
}

type memoryClaim struct {
	owner string
	until time.Time
}

const memoryLedgerKeys = 100_000

// Claim implements [Ledger].
func (l *MemoryLedger) Claim(_ context.Context, key, owner string, until time.Time) (Claim, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.newer[key] || l.older[key]:
		return Done, nil
	case time.Now().Before(l.claims[key].until):
		return Busy, nil
	case l.claims == nil:
		l.claims = map[string]memoryClaim{}
	}
	l.claims[key] = memoryClaim{owner, until}
	return Granted, nil
}

// Finish implements [Ledger].
func (l *MemoryLedger) Finish(_ context.Context, key string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.newer == nil || len(l.newer) == memoryLedgerKeys {
		l.newer, l.older = map[string]bool{}, l.newer
	}
	l.newer[key] = true
	delete(l.claims, key)
	return nil
}

// Release implements [Ledger].
func (l *MemoryLedger) Release(_ context.Context, key, owner string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.claims[key].owner == owner {
		delete(l.claims, key)
	}
	return nil
}

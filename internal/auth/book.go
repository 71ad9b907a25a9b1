package auth

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/apogee/apogee/internal/pace"
	"github.com/apogee/apogee/internal/refusal"
)

// A Book is the latest record of each user that it has been given, in whatever order. So a node's
// is the union of all broker groups' logs. Its zero value is empty.
type Book struct {
	mu     sync.RWMutex
	pages  map[string]*page
	digest uint64
	bytes  int
}

// A page never changes.
type page struct {
	Record
	text    []byte // the record as JSON
	policy  policy
	account *account // nil unless the user may log in
}

// An account is a user for as long as it loses no right.
type account struct {
	page   atomic.Pointer[page]
	valid  context.Context
	revoke context.CancelFunc
	sends  pace.Meter
}

func newAccount(p *page) *account {
	a := new(account)
	a.valid, a.revoke = context.WithCancel(context.Background())
	a.page.Store(p)
	return a
}

// Merge takes a record unless the book has a later one. If the user loses any right by it, its
// callers are revoked.
func (b *Book) Merge(r Record) (err error) {
	if old := b.page(r.Name); old != nil && !r.Supersedes(old.Record) {
		return nil
	}
	r.Entries = slices.Clone(r.Entries)
	p := &page{Record: r}
	if p.policy, err = compile(p.Entries); err != nil {
		return err
	}
	p.text = p.JSON()
	b.mu.Lock()
	defer b.mu.Unlock()
	if old := b.pages[r.Name]; old != nil {
		if !p.Supersedes(old.Record) {
			return nil
		} else if old.account != nil && p.keepsAllOf(&old.Record) {
			p.account = old.account
			p.account.page.Store(p)
		} else if old.account != nil {
			old.account.revoke()
		}
		b.digest, b.bytes = b.digest^xxhash.Sum64(old.text), b.bytes-len(old.text)
	} else if b.pages == nil {
		b.pages = map[string]*page{}
	}
	if p.account == nil && p.Exists() && !p.Disabled {
		p.account = newAccount(p)
	}
	b.pages[r.Name], b.digest, b.bytes = p, b.digest^xxhash.Sum64(p.text), b.bytes+len(p.text)
	return nil
}

// Digest is the same for two books that have the same records.
func (b *Book) Digest() uint64 {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.digest
}

func (b *Book) page(name string) *page {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.pages[name]
}

// Find returns a user's record. That of one who never existed has only the name.
func (b *Book) Find(name string) Record {
	if p := b.page(name); p != nil {
		return p.Record
	}
	return Record{User: User{Name: name}}
}

// Records returns them by name, with those of deleted users.
func (b *Book) Records() (all []Record) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, name := range slices.Sorted(maps.Keys(b.pages)) {
		all = append(all, b.pages[name].Record)
	}
	return all
}

// CheckRoom refuses a record that would take the book past its limits. There is always room to take rights away.
func (b *Book) CheckRoom(r Record) error {
	text := r.JSON()
	b.mu.RLock()
	defer b.mu.RUnlock()
	if old := b.pages[r.Name]; old == nil && len(b.pages) >= MaxUsers {
		return refusal.Invalid.Errorf("a cluster has at most %d users, with those that were deleted; use one of their names again", MaxUsers)
	} else if (old == nil || len(r.Entries) > len(old.Entries) || len(text) > len(old.text)+maxPasswordBytes) && b.bytes+len(text) > maxBookBytes {
		return refusal.Invalid.Errorf("all users together take at most %d MiB; replace entries with prefixes, such as Topic:orders-*", maxBookBytes>>20)
	}
	return nil
}

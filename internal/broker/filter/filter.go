// Package filter decides which messages a subscription wants.
package filter

import (
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/broker/filter/sql92"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	// MaxExpressionBytes bounds one expression.
	MaxExpressionBytes = 64 << 10

	maxCacheBytes   = 4 << 20
	cacheEntryBytes = 256
)

// The languages of expressions.
const (
	Tag   = "TAG"
	SQL92 = "SQL92"
)

// An Expression is a filter as a client writes it. An empty language means Tag.
type Expression struct{ Language, Text string }

// ByTag reports whether the expression is a list of tags.
func (e Expression) ByTag() bool { return e.Language == Tag || e.Language == "" }

// Bytes estimates the memory that the expression takes once it is compiled.
func (e Expression) Bytes() int64 { return int64(len(e.Language) + 16*len(e.Text)) }

// A Filter is a compiled expression. It never changes. A nil Filter wants every message.
type Filter struct {
	tags   []string // sorted
	hashes []uint32 // sorted
	sql    *sql92.Program
	key    string
}

// TagHashes returns what a [store.Range] needs to skip other tags unread, or nil.
func (f *Filter) TagHashes() []uint32 {
	if f == nil {
		return nil
	}
	return f.hashes
}

// Tags returns the tags that the filter names, which must not be changed.
func (f *Filter) Tags() []string {
	if f == nil {
		return nil
	}
	return f.tags
}

// Matches reports whether the filter wants a message with these properties.
func (f *Filter) Matches(p message.Properties) bool {
	if f == nil {
		return true
	}
	if f.sql != nil {
		return f.sql.Matches(p)
	}
	_, found := slices.BinarySearch(f.tags, string(p.Get(message.Tags)))
	return found
}

// Same reports whether two filters plainly want the same messages.
func (f *Filter) Same(other *Filter) bool {
	return f == other || f != nil && other != nil && f.key == other.key
}

// Key is equal for filters that are the Same.
func (f *Filter) Key() string {
	if f == nil {
		return ""
	}
	return f.key
}

// OfKey returns an expression whose filter has a key.
func OfKey(key string) Expression {
	if text, found := strings.CutPrefix(key, SQL92); found {
		return Expression{Language: SQL92, Text: text}
	}
	return Expression{Language: Tag, Text: strings.TrimPrefix(key, Tag)}
}

// A Compiler compiles each expression once, since pull consumers send theirs with every request.
// Its zero value is ready for use.
type Compiler struct {
	mu    guard.RWMutex
	cache map[Expression]*Filter
	bytes int
}

// Compile returns the filter of an expression.
func (c *Compiler) Compile(e Expression) (*Filter, error) {
	if text := trim(e.Text); text == "" || text == "*" {
		return nil, nil
	}
	c.mu.RLock()
	f := c.cache[e]
	c.mu.RUnlock()
	if f != nil {
		return f, nil
	}
	f, err := compile(e)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cache == nil || c.bytes > maxCacheBytes {
		c.cache, c.bytes = map[Expression]*Filter{}, 0
	}
	c.cache[e], c.bytes = f, c.bytes+len(e.Text)+cacheEntryBytes
	return f, nil
}

func compile(e Expression) (*Filter, error) {
	switch {
	case len(e.Text) > MaxExpressionBytes:
		return nil, refusal.BadSubscription.Errorf("the filter expression is %d bytes long; the limit is %d", len(e.Text), MaxExpressionBytes)
	case e.ByTag():
		return compileTags(e.Text)
	case e.Language == SQL92:
		program, err := sql92.Compile(e.Text)
		if err != nil {
			return nil, refusal.BadSubscription.Errorf("%v", err)
		}
		return &Filter{sql: program, key: SQL92 + e.Text}, nil
	}
	return nil, refusal.BadSubscription.Errorf("there are no filters of type %.40q; use TAG or SQL92", e.Language)
}

func compileTags(text string) (*Filter, error) {
	f := new(Filter)
	for tag := range strings.SplitSeq(text, "||") {
		if tag = trim(tag); tag != "" {
			f.tags, f.hashes = append(f.tags, tag), append(f.hashes, store.TagHash(tag))
		}
	}
	if len(f.tags) == 0 {
		return nil, refusal.BadSubscription.Errorf("the tag expression %.40q names no tag; use * for every message", text)
	}
	slices.Sort(f.tags)
	slices.Sort(f.hashes)
	f.key = Tag + strings.Join(f.tags, "||")
	return f, nil
}

// trim is Java's, which leaves wide spaces alone.
func trim(s string) string { return strings.TrimFunc(s, func(r rune) bool { return r <= ' ' }) }

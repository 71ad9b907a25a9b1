// Package auth decides who a caller is and what it may do, for every door.
//
//	user.go, policy.go   users and their rules, as in RocketMQ's ACL 2.0
//	book.go              a node's copy of all users
//	guard.go, proof.go   how a caller proves who it is
//	caller.go            what it may then do
package auth

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"

	"github.com/apogee/apogee/internal/refusal"
)

// Admin is the user whose password is a setting of each node. It is not stored.
const Admin = "admin"

// The limits.
const (
	MaxUsers                           = 10_000 // with those that have been deleted
	maxEntries                         = 1000
	maxBookBytes                       = 8 << 20 // all users fit in one frame between nodes
	minPasswordBytes, maxPasswordBytes = 7, 256  // the least is that of RocketMQ's plain_acl.yml
)

// A User is all that may be shown of one.
type User struct {
	Name     string  `json:"name"`
	Super    bool    `json:"super,omitempty" doc:"It may do anything, and manage users"`
	Disabled bool    `json:"disabled,omitempty"`
	SendRate int     `json:"sendRate,omitempty" doc:"Its quota of messages a second, on each node"`
	Entries  []Entry `json:"entries,omitempty"`
}

// A Record is a user as it is stored, and passed between nodes. Of two with one name the later stands.
type Record struct {
	User
	// Password is kept as it is, since clients sign with it. A user that has been deleted has none.
	Password string `json:"password,omitempty"`
	// Version is when it was written, in Unix nanoseconds, and above that of the record before.
	Version int64 `json:"version"`
}

// Exists is false for a user that has been deleted.
func (r *Record) Exists() bool { return r.Password != "" }

// Supersedes reports whether the record stands over another of its name. Every node breaks a tie alike.
func (r *Record) Supersedes(old Record) bool {
	return r.Version > old.Version || r.Version == old.Version && bytes.Compare(r.JSON(), old.JSON()) > 0
}

// JSON returns the record as it is stored.
func (r *Record) JSON() []byte {
	text, _ := json.Marshal(r) // text and numbers cannot fail
	return text
}

// A name is cut at a slash in gRPC's header, and at a colon in HTTP's.
var validName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@-]{0,63}$`)

// CheckPassword does not show it.
func CheckPassword(password string) error {
	if len(password) < minPasswordBytes || len(password) > maxPasswordBytes {
		return refusal.Invalid.Errorf("a password must have %d to %d bytes", minPasswordBytes, maxPasswordBytes)
	}
	return nil
}

// A Change leaves what it does not mention as it is.
type Change struct {
	Password *string  `json:"password,omitempty" doc:"Of 7 to 256 bytes. A new user needs one" writeOnly:"true"`
	Super    *bool    `json:"super,omitempty"`
	Disabled *bool    `json:"disabled,omitempty"`
	SendRate *int     `json:"sendRate,omitempty" minimum:"0" doc:"0 for no quota"`
	Clear    bool     `json:"clear,omitempty" doc:"First remove every entry"`
	Remove   []Target `json:"remove,omitempty"`
	Put      []Entry  `json:"put,omitempty" doc:"Each replaces any for the same resource"`
}

// A Target names an entry.
type Target struct {
	Resource string `json:"resource"`
	Default  bool   `json:"default,omitempty"`
}

func set[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// Apply returns the record as the change leaves it.
func (c Change) Apply(r Record) (Record, error) {
	if !validName.MatchString(r.Name) {
		return r, refusal.Invalid.Errorf("%.80q cannot name a user; use up to 64 letters, digits and _ . @ -", r.Name)
	}
	set(&r.Password, c.Password)
	set(&r.Super, c.Super)
	set(&r.Disabled, c.Disabled)
	set(&r.SendRate, c.SendRate)
	if r.Entries = slices.Clone(r.Entries); c.Clear {
		r.Entries = nil
	}
	errMany := refusal.Invalid.Errorf("a user has at most %d entries; use a prefix, such as Topic:orders-*", maxEntries)
	if len(c.Put) > maxEntries || len(c.Remove) > maxEntries {
		return r, errMany
	}
	for _, t := range c.Remove {
		named, err := parseResource(t.Resource)
		if err != nil {
			return r, err
		}
		r.Entries = slices.DeleteFunc(r.Entries, Entry{Resource: named.String(), Default: t.Default}.samePlace)
	}
	put := slices.Clone(c.Put)
	if _, err := compile(put); err != nil {
		return r, err
	}
	for _, e := range put {
		r.Entries = append(slices.DeleteFunc(r.Entries, e.samePlace), e)
	}
	slices.SortStableFunc(r.Entries, func(a, b Entry) int { return cmp.Compare(a.Resource, b.Resource) })
	if len(r.Entries) > maxEntries {
		return r, errMany
	} else if r.SendRate < 0 {
		return r, refusal.Invalid.Errorf("a send rate cannot be negative; use 0 for no quota")
	}
	return r, CheckPassword(r.Password)
}

// keepsAllOf reports whether whoever could do something as old still can.
func (r *Record) keepsAllOf(old *Record) bool {
	if r.Password != old.Password || r.Disabled || old.Super && !r.Super {
		return false
	}
	return !slices.ContainsFunc(old.Entries, func(e Entry) bool { return !e.Deny && !slices.ContainsFunc(r.Entries, e.within) }) &&
		!slices.ContainsFunc(r.Entries, func(e Entry) bool { return e.Deny && !slices.ContainsFunc(old.Entries, e.within) })
}

package admin

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// The calls about users. Only nodes make them, since records have passwords.
var (
	// GetUsers takes the digest of the asker's book, and answers with nothing if the group's is the same.
	GetUsers = define("users", func(s *Service, digest uint64) (Ledger, error) {
		if digest == s.Users.Digest() {
			return Ledger{Same: true}, nil
		}
		return Ledger{Records: s.Users.Records()}, nil
	})
	PutUsers = define("putUsers", (*Service).putUsers)
)

// A Ledger is what one broker group's log has of users.
type Ledger struct {
	Same    bool
	Records []auth.Record
}

// OpenUsers loads the table Users, name → auth.Record as JSON, of a store that has not started. The
// node's guard, unless nil, is given each record too.
func OpenUsers(s *store.Store, guard *auth.Guard) (*auth.Book, error) {
	book := new(auth.Book)
	return book, s.Observe(store.Users, func(_, row []byte) error {
		var r auth.Record
		if json.Unmarshal(row, &r) != nil { // its error might quote a password
			return errors.New("a user's row cannot be read")
		} else if guard != nil {
			return errors.Join(book.Merge(r), guard.Users.Merge(r))
		}
		return book.Merge(r)
	})
}

// An Amendment is records to store, unless later ones are stored.
type Amendment struct {
	Records []auth.Record
	// After, unless nil, is the version that the one record was made from. A later one refuses it.
	After *int64
}

func (s *Service) putUsers(a Amendment) (struct{}, error) {
	for _, r := range a.Records {
		if err := new(auth.Book).Merge(r); err != nil {
			return struct{}{}, err
		}
	}
	return struct{}{}, s.Store.Update(func(tx *store.Tx) error {
		for _, r := range a.Records {
			var old auth.Record
			row := tx.Get(store.Users, []byte(r.Name))
			_ = json.Unmarshal(row, &old) // it has been observed, or is missing
			if a.After != nil && old.Version > *a.After && !bytes.Equal(row, r.JSON()) {
				return refusal.Settled.Errorf("user %s has just been changed by somebody else; try again", r.Name)
			} else if r.Supersedes(old) {
				tx.Put(store.Users, []byte(r.Name), r.JSON())
			}
		}
		return nil
	})
}

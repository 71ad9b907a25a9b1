package store

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/guard/guardtest"
	"github.com/apogee/apogee/internal/message"
)

func TestPanicInATransactionStopsTheProcess(t *testing.T) {
	half := func(tx *Tx) error {
		tx.Append(firstQueue, &message.Message{Body: []byte("first of two")})
		panic("planted")
	}
	for name, f := range map[string]func(*Store){
		"never committed": func(s *Store) { _ = s.Update(half) },
		"commit deferred": func(s *Store) {
			tx, _ := s.Begin()
			defer tx.Commit(Committed, nil)
			_ = half(tx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			guardtest.WantStop(t, "planted", func() { f(start(t, options(vfs.NewMem(), roomySegment))) })
		})
	}
}

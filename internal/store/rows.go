package store

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/state"
)

// A Table is a set of rows that one feature of the broker owns, and whose layout it describes.
type Table uint8

// The tables. Their numbers are part of the stored format.
const (
	Topics    Table = 1
	TopicIDs  Table = 2
	Groups    Table = 3
	Offsets   Table = 4
	Readers   Table = 5
	counts    Table = 6 // table → number of its rows (8), for those whose owners keep one
	Timers    Table = 7
	Halves    Table = 8
	Locks     Table = 9
	Growths   Table = 10
	Resets    Table = 11
	CleanStop Table = 12
	firsts    Table = 13 // see trim.go
	Conflicts Table = 14

	Lanes        Table = 15
	Leases       Table = 16
	LiteMessages Table = 17
	LiteLanes    Table = 18
	LiteClients  Table = 19
	PopModes     Table = 20
	Promotion    Table = 21
	Redriven     Table = 22
	Users        Table = 23
)

// purgeRows bounds one transaction of a Purge.
const purgeRows = 4096

// Key returns a row's key as records and snapshots have it.
func (t Table) Key(key []byte) []byte { return append([]byte{byte(t)}, key...) }

// A pendingRow is a change that has been proposed and not yet applied.
type pendingRow struct {
	value     []byte // nil if deleted
	logOffset int64
}

// A pendingRange is a DeleteRange that has been proposed and not yet applied.
type pendingRange struct {
	from, until []byte
	logOffset   int64
}

// Get returns a row's value, or nil. The caller must not change it.
func (tx *Tx) Get(table Table, key []byte) []byte {
	tx.key = append(append(tx.key[:0], byte(table)), key...)
	row, pending := tx.rows[string(tx.key)]
	for _, r := range tx.ranges {
		if r.logOffset > row.logOffset && bytes.Compare(r.from, tx.key) <= 0 && bytes.Compare(tx.key, r.until) < 0 {
			return nil
		}
	}
	if pending {
		return row.value
	}
	value, err := tx.store.state.Get(tx.key)
	if err != nil {
		tx.broken, tx.refusal = err, unavailable(err)
	}
	return value
}

// Put sets a row. The store keeps value until it is committed.
func (tx *Tx) Put(table Table, key, value []byte) {
	if value == nil {
		value = []byte{}
	}
	tx.change(table, key, value)
}

// Set is Put, unless the row has that value already: an idle broker writes nothing.
func (tx *Tx) Set(table Table, key, value []byte) {
	if old := tx.Get(table, key); old == nil || !bytes.Equal(old, value) {
		tx.Put(table, key, value)
	}
}

// Delete removes a row, if it is there.
func (tx *Tx) Delete(table Table, key []byte) { tx.change(table, key, nil) }

// DeleteRange removes the rows from one key up to, but without, another. Observers are not told.
// Each range slows later reads for a while, so use it only for many rows.
func (tx *Tx) DeleteRange(table Table, from, until []byte) {
	r := pendingRange{table.Key(from), table.Key(until), tx.nextLogOffset}
	tx.open.data.B = record.AppendDeleteRange(tx.open.data.B, r.logOffset, r.from, r.until)
	tx.ranges = append(tx.ranges, r)
	tx.nextLogOffset++
}

func (tx *Tx) change(table Table, key, value []byte) {
	tx.key = append(append(tx.key[:0], byte(table)), key...)
	data := tx.open.data
	data.Grow(2*record.HeaderBytes + len(tx.key) + len(value))
	data.B = record.AppendRow(data.B, tx.nextLogOffset, tx.key, value)
	tx.rows[string(tx.key)] = pendingRow{value, tx.nextLogOffset}
	tx.nextLogOffset++
}

// Count returns the number that a table's owner keeps with AddCount, to enforce a limit.
func (tx *Tx) Count(table Table) int {
	if row := tx.Get(counts, []byte{byte(table)}); len(row) == 8 {
		return int(binary.LittleEndian.Uint64(row))
	}
	return 0
}

// AddCount changes a table's Count.
func (tx *Tx) AddCount(table Table, n int) {
	tx.Put(counts, []byte{byte(table)}, binary.LittleEndian.AppendUint64(nil, uint64(tx.Count(table)+n)))
}

// Get returns a committed row's value, or nil.
func (s *Store) Get(table Table, key []byte) ([]byte, error) {
	value, err := s.state.Get(table.Key(key))
	return value, s.stopIfDamaged(err)
}

// stopIfDamaged stops the store, so that its next start can rebuild the rows.
func (s *Store) stopIfDamaged(err error) error {
	if errors.Is(err, state.ErrDamaged) && s.damage.CompareAndSwap(nil, &err) && s.replica != nil {
		s.replica.Wake()
	}
	return err
}

// Scan visits in order the committed rows whose keys start with prefix and are not below from,
// until visit returns false. The slices are valid only during the visit.
func (s *Store) Scan(table Table, prefix, from []byte, visit func(key, value []byte) bool) error {
	return s.stopIfDamaged(s.state.Scan(table.Key(prefix), table.Key(from), func(key, value []byte) bool { return visit(key[1:], value) }))
}

// Purge deletes the committed rows whose keys start with prefix, some at a time.
func (s *Store) Purge(table Table, prefix []byte) error {
	return s.PurgeIf(table, prefix, func([]byte) bool { return true })
}

// PurgeIf is Purge for the rows whose values are unwanted.
func (s *Store) PurgeIf(table Table, prefix []byte, unwanted func(value []byte) bool) error {
	for from := prefix; ; {
		var keys [][]byte
		err := s.Scan(table, prefix, from, func(key, value []byte) bool {
			if unwanted(value) {
				keys = append(keys, bytes.Clone(key))
			}
			return len(keys) < purgeRows
		})
		if err != nil || len(keys) == 0 {
			return err
		}
		err = s.Update(func(tx *Tx) error {
			for _, key := range keys {
				tx.Delete(table, key)
			}
			return nil
		})
		if from = keys[len(keys)-1]; err != nil || len(keys) < purgeRows {
			return err
		}
	}
}

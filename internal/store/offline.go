package store

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/state"
)

// What the store shares with those who work on a data directory that is not open.

// UnfinishedName is that of a file which keeps a directory from being opened while a backup or a
// repair is making it. Its first line says what to do.
const UnfinishedName = "unfinished"

// GroupsName is that of a directory which has the data directories of a node's other broker groups.
const GroupsName = "groups"

// CheckFinished refuses a directory that a backup or a repair has left half made.
func CheckFinished(files vfs.FS, dir string) error {
	f, err := files.Open(files.PathJoin(dir, UnfinishedName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	advice, _ := bufio.NewReader(f).ReadString('\n') // it is unfinished, whatever the file says
	return fmt.Errorf("%s is unfinished: %s", dir, strings.TrimSpace(advice))
}

// StageRecord adds a record that changes rows to their next Commit.
func StageRecord(rows *state.DB, r record.Record) error {
	key, value, err := r.Row()
	if err == nil && r.Kind() == record.DeleteRange {
		rows.StageDeleteRange(key, value)
	} else if err == nil {
		rows.Stage(key, value)
	}
	return err
}

// StageCounts counts anew the rows of each table that has a Count.
func StageCounts(rows *state.DB) error {
	for _, table := range []Table{Topics, Groups} {
		var n uint64
		if err := rows.Scan(table.Key(nil), table.Key(nil), func(_, _ []byte) bool { n++; return true }); err != nil {
			return err
		}
		rows.Stage(counts.Key([]byte{byte(table)}), binary.LittleEndian.AppendUint64(nil, n))
	}
	return nil
}

// StoredBounds returns a queue's first offset, and the least that its end can be, by its rows alone.
func StoredBounds(rows *state.DB, q message.QueueID) (first, end int64, err error) {
	key := firsts.Key(queueKey(q))
	err = rows.Scan(key, key, func(found, value []byte) bool {
		if end = max(end, int64(binary.LittleEndian.Uint64(value))); len(found) == len(key) {
			first = end
		}
		return true
	})
	return first, end, err
}

// StageEnd keeps a queue from giving offsets below end again, though their messages are lost.
func StageEnd(rows *state.DB, q message.QueueID, end int64) {
	rows.Stage(firsts.Key(append(queueKey(q), endSuffix)), binary.LittleEndian.AppendUint64(nil, uint64(end)))
}

// DumpRows adds every row to a snapshot for as long as more is true, and returns their entry.
func DumpRows(rows *state.DB, w *commitlog.BundleWriter, more func() bool) (applied uint64, err error) {
	var scratch []byte
	return rows.Dump(func(key, value []byte) bool {
		scratch = record.AppendRow(scratch[:0], 0, key, value)
		w.Add(scratch)
		return more()
	})
}

package index

import (
	"log/slog"
	"math"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
)

// Reads, seals and rebuilds are checked against a model in package store.

func open(t *testing.T) *Index {
	fs := vfs.NewMem()
	log, err := commitlog.Open(commitlog.Options{FS: fs, Dir: "log"})
	if err != nil {
		t.Fatal(err)
	}
	x, err := Open(fs, "index", log, math.MaxUint64, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = x.Close() })
	return x
}

func messageAt(logOffset, queueOffset int64, keys string) []byte {
	m := message.Stored{Position: message.Position{LogOffset: logOffset, QueueOffset: queueOffset}}
	m.Properties = m.Properties.Append(message.Keys, keys)
	return record.AppendMessage(nil, &m)
}

func TestRecordsOutOfPlaceAreRefused(t *testing.T) {
	unknown := messageAt(1, 0, "")
	unknown[7] = 99
	for says, data := range map[string][]byte{
		"log offset 2 where 1 belongs": messageAt(2, 0, ""),
		"offset -1 of queue":           messageAt(1, -1, ""),
		"run a newer release":          unknown,
		"the record is invalid":        messageAt(1, 0, "")[:20],
	} {
		_, err := open(t).Add(1, commitlog.Place{Segment: 1, Offset: 64}, data)
		if err == nil || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), "byte 64 of log segment 1") {
			t.Errorf("got %v, want the place and %q", err, says)
		}
	}
}

func TestManyKeysCrowdARun(t *testing.T) {
	const keys = 16_000
	x, want := open(t), int64(crowdedBytes/(keys*pairBytes))
	for i := range want + 1 {
		added, err := x.Add(uint64(i+1), commitlog.Place{Segment: 1, Offset: 64}, messageAt(i+1, i, strings.Repeat("k ", keys)))
		if err != nil || added.Crowded != (i == want) {
			t.Fatalf("message %d: crowded %t (%v), want it first at %d", i, added.Crowded, err, want)
		}
	}
}

// Index files hold these hashes, so a change would hide stored messages.
func TestHashesArePinned(t *testing.T) {
	if tag, key := TagHash(nil), keyHash(1, nil); tag != 0x51D8E999 || key != 0xCFEF9028 {
		t.Errorf("the hashes are %#x and %#x", tag, key)
	}
}

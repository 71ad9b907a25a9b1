package datadir_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/state"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

const fixture = "testdata/format1"

var fixtureEnd = fixtureStart.Add(2*time.Minute + 2*time.Second)

func copyOf(t *testing.T, dir string) string {
	duplicate := filepath.Join(t.TempDir(), "data")
	must(t, os.CopyFS(duplicate, os.DirFS(dir)))
	return duplicate
}

func removeDerived(t *testing.T, dir string) {
	must(t, os.RemoveAll(filepath.Join(dir, "index")))
	must(t, os.RemoveAll(filepath.Join(dir, "state")))
}

// If this fails, users' directories no longer open. Mend the code, never the fixture.
func TestFormat1OpensForEver(t *testing.T) {
	t.Parallel()
	wantEverythingOfTheFormat(t, copyOf(t, fixture))
	wantFixtureValues(t, copyOf(t, fixture))
	bare := copyOf(t, fixture)
	removeDerived(t, bare)
	wantFixtureValues(t, bare)
}

func wantEverythingOfTheFormat(t *testing.T, dir string) {
	kinds, tables := map[record.Kind]bool{}, map[byte]bool{}
	files := disk.Series{FS: vfs.Default, Dir: filepath.Join(dir, "log"), Suffix: ".log"}
	numbers, _, err := files.List()
	must(t, err)
	for _, number := range numbers {
		_, err := commitlog.Inspect(commitlog.Inspection{Files: files, Number: number, Bundle: number&disk.Kept != 0}, func(p commitlog.Piece) error {
			for r, rest, err := record.Cut(p.Data); err == nil && p.Kind == 0; r, rest, err = record.Cut(rest) {
				kinds[r.Kind()] = true
			}
			return nil
		})
		must(t, err)
	}
	_, err = state.Inspect(vfs.Default, filepath.Join(dir, "state"), func(key, _ []byte) bool {
		tables[key[0]] = true
		return true
	})
	must(t, err)
	want(t, "the kinds of record", fmt.Sprintf("%d", slices.Sorted(maps.Keys(kinds))), "[1 2 3 4 5]")
	want(t, "the tables", fmt.Sprintf("%d", slices.Sorted(maps.Keys(tables))), "[0 1 2 3 4 5 6 7 8 9 10 11 12 13 14]")
	want(t, "whether it has a kept file and a snapshot", len(glob(dir, "log/kept-*.log")) > 0 && len(glob(dir, "log/*.rows")) == 1, true)
}

func wantFixtureValues(t *testing.T, dir string) {
	apogee(t, 0, []string{"check", "--data-dir", dir}, "is sound")
	b := serve(t, dir, fixtureEnd)
	for queue := range 2 {
		orders := b.read("orders", queue)
		want(t, "the number of orders", len(orders), fixtureOrders/2)
		for offset, r := range orders {
			i, stored := 2*offset+queue, fixtureEnd
			if i < 30 {
				stored = fixtureStart
			}
			want(t, "an order",
				fmt.Sprintf("%d %s %s %s %d %d", r.QueueOffset, r.Body, r.Properties.Get("TAGS"), r.Properties.Get("UNIQ_KEY"), r.BornTime, r.StoreTime),
				fmt.Sprintf("%d %s paid id%d 1700000000000 %d", offset, orderBody(i), i, stored.UnixMilli()))
			byID := b.records(b.Call(wire.ViewMessageByID, fields{"offset": r.LogOffset}, nil).OK())
			byKey := b.records(b.Call(wire.QueryMessage, fields{"topic": "orders", "key": fmt.Sprint("key", i), "maxNum": 9, "beginTimestamp": 0, "endTimestamp": int64(1) << 62}, nil).OK())
			want(t, "the order by its id and its key", string(byID[0].Body)+string(byKey[0].Body), orderBody(i)+orderBody(i))
		}
	}
	late := b.read("late", 0)
	want(t, "the number of fired timers", len(late), fixtureTimers)
	for i, r := range late {
		want(t, "a fired timer", string(r.Body), fmt.Sprint(i))
	}
	want(t, "the trimmed queue's first offset", b.ask(wire.GetMinOffset, "", "fleeting", 0), 30)
	want(t, "the deleted topic's end", b.ask(wire.GetMaxOffset, "", "deleted", 0), 0)
	want(t, "the committed offset", b.ask(wire.QueryConsumerOffset, "billing", "orders", 0), 7)
	want(t, "the reset offset", b.ask(wire.QueryConsumerOffset, "billing", "orders", 1), 3)
	want(t, "whether another gets the lock", b.lock("stranger"), false)

	b.advance(time.Minute)
	b.Call(wire.Heartbeat, nil, wire.HeartbeatBody{ClientID: "p", Producers: []wire.ProducerData{{Group: "producers"}}}).OK()
	var asked *wiretest.Reply
	eventually(t, "the producer is asked", func() bool {
		b.clock.Advance(10 * time.Millisecond)
		b.ask(wire.GetMaxOffset, "", "orders", 0)
		return slices.ContainsFunc(b.Unclaimed(), func(r *wiretest.Reply) bool { asked = r; return r.Code == wire.CheckTransaction })
	})
	b.Call(wire.EndTransaction, fields{
		"producerGroup": "producers", "commitOrRollback": wire.Commit,
		"commitLogOffset": asked.Int("commitLogOffset"), "tranStateTableOffset": asked.Int("tranStateTableOffset"),
	}, nil).OK()
	b.stop()
	b = serve(t, dir, fixtureStart.Add(365*24*time.Hour+time.Second))
	eventually(t, "the timer fires", func() bool { return b.ask(wire.GetMaxOffset, "", "orders", 1) == fixtureOrders/2+2 })
	held := b.read("orders", 1)[fixtureOrders/2:]
	want(t, "what was held", fmt.Sprintf("%s, %s", held[0].Body, held[1].Body), "undecided, in a year")
	b.stop()
}

package datadir_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/apogee/apogee/internal/datadir"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/store"
	"github.com/apogee/apogee/internal/wire"
)

const firstSegment = "log/00000000000000000001.log"

// spoil flips a bit some bytes on from the first occurrence of a text in a file.
func spoil(t *testing.T, dir, file, text string, distance int) {
	edit(t, filepath.Join(dir, file), func(b []byte) []byte {
		want(t, "whether the file has the text", bytes.Contains(b, []byte(text)), true)
		b[bytes.Index(b, []byte(text))+distance] ^= 1
		return b
	})
}

func TestCheckNeedsAStoppedBrokersDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	t.Setenv("APOGEE_DATA_DIR", dir)
	apogee(t, 1, []string{"check"}, dir+" is not a data directory")
	b := serve(t, dir, fixtureStart)
	apogee(t, 1, []string{"check", "--repair"}, "locked by another Apogee")
	b.stop()
	before := contents(t, dir)
	apogee(t, 0, []string{"check", "--repair"}, "is sound")
	wantUnchanged(t, dir, before)
}

func TestATornTailIsNoDamage(t *testing.T) {
	t.Parallel()
	dir := copyOf(t, fixture)
	edit(t, filepath.Join(dir, "log", lastSegment()), func(b []byte) []byte { return append(b, "half a write"...) })
	apogee(t, 0, []string{"check", "--data-dir", dir}, "a crash interrupted a write", "is sound")
}

func TestALostLastMessageKeepsItsOffsetForGood(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b := serve(t, dir, fixtureStart)
	b.send("orders", 0, "first")
	_, logOffset := b.send("orders", 0, "second")
	b.Call(wire.UpdateConsumerOffset, fields{"consumerGroup": "billing", "topic": "orders", "queueId": 0, "commitOffset": 2}, nil).OK()
	_, timer := b.send("orders", 0, "pending", "DELAY", "18")
	b.stop()
	spoil(t, dir, firstSegment, "second", 0)
	spoil(t, dir, firstSegment, "pending", 0)
	apogee(t, 1, []string{"check", "--data-dir", dir}, firstSegment+" at byte ", "--repair")
	apogee(t, 0, []string{"check", "--data-dir", dir, "--repair"}, fmt.Sprintf("lost: log offset %d\n", logOffset),
		"lost: topic orders, queue 0, offset 1\n", fmt.Sprintf("pending timer, log offset %d\n", timer), "damaged-1")
	for next := int64(2); next < 4; next++ {
		removeDerived(t, dir)
		b = serve(t, dir, fixtureStart)
		offset, _ := b.send("orders", 0, "later")
		want(t, "the next offset", offset, next)
		want(t, "the messages", int64(len(b.read("orders", 0))), next)
		b.stop()
	}
}

func TestMessagesOutliveTheirRows(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b := serve(t, dir, fixtureStart)
	b.send("orders", 2, "orphan")
	b.send("other", 0, "timed", "DELAY", "1")
	b.stop()
	removeDerived(t, dir)
	spoil(t, dir, firstSegment, "orders{", 0)
	spoil(t, dir, firstSegment, "timed", len("timed")+record.HeaderBytes+2) // the timer's row
	report := check(t, dir, "--repair")
	want(t, "the number of adopted topics", len(report.Adopted), 1)
	b = serve(t, dir, fixtureStart.Add(time.Minute))
	b.send("orders", 2, "new")
	want(t, "the adopted message", string(b.read(report.Adopted[0], 2)[0].Body), "orphan")
	want(t, "the messages of the topic made anew", len(b.read("orders", 2)), 1)
	eventually(t, "the timer fires", func() bool { return len(b.read("other", 0)) == 1 })
}

func TestARecordInsideABodyIsNeverSalvaged(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b := serve(t, dir, fixtureStart)
	_, logOffset := b.send("orders", 0, "first")
	// It is what would come next, and ends where its host does. Its size is a power of two, so one
	// flipped bit of the host's size can point at it.
	forged := message.Stored{Position: message.Position{Queue: message.QueueID{Topic: 1}, QueueOffset: 9, LogOffset: logOffset + 2}}
	forged.Body = make([]byte, 128-len(record.AppendMessage(nil, &forged)))
	b.send("orders", 0, "host"+string(record.AppendMessage(nil, &forged)))
	b.send("orders", 0, "last")
	b.stop()
	segment := contents(t, dir)[firstSegment]
	start, end := strings.Index(segment, "first")+len("first")+32, strings.Index(segment, "host")+len("host")+128
	for name, tc := range map[string]struct {
		change func(b []byte)
		left   int64
	}{
		"its size points at the forgery": {func(b []byte) { size := end - start - 128; b[start+4], b[start+5] = byte(size), byte(size>>8) }, 3},
		"its header is gone":             {func(b []byte) { clear(b[start : start+record.HeaderBytes]) }, 2},
		"its frame's header too":         {func(b []byte) { clear(b[start-32 : start+record.HeaderBytes]) }, 2},
	} {
		damaged := copyOf(t, dir)
		edit(t, filepath.Join(damaged, firstSegment), func(b []byte) []byte { tc.change(b); return b })
		want(t, "the messages saved when "+name, check(t, damaged, "--repair").Messages, tc.left)
		b = serve(t, damaged, fixtureStart)
		want(t, "the messages served when "+name, int64(len(b.read("orders", 0))), tc.left)
		b.stop()
	}
}

// cutPowerAtEachWrite runs a job on a copy of dir, named "data", and returns the disk as each
// change found it, both with and without what was unsynced, and as the job left it.
func cutPowerAtEachWrite(t *testing.T, dir string, job func(datadir.Dir) (*datadir.Report, error)) (cuts []*vfs.MemFS, done *vfs.MemFS) {
	mem := vfs.NewCrashableMem()
	_, err := vfs.Clone(vfs.Default, mem, dir, "data", vfs.CloneSync)
	must(t, errors.Join(err, disk.SyncDir(mem, "")))
	var mu sync.Mutex
	watched := errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && !strings.Contains(op.Path, "repair.tmp/state") {
			mu.Lock()
			defer mu.Unlock()
			cuts = append(cuts, mem.CrashClone(vfs.CrashCloneCfg{}), mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))}))
		}
		return nil
	}))
	_, err = job(datadir.Dir{FS: watched, Path: "data"})
	must(t, err)
	return cuts, mem.CrashClone(vfs.CrashCloneCfg{})
}

func startError(fs vfs.FS, dir string) error {
	c := config(dir)
	c.FS = fs
	s, err := server.Start(c)
	if err == nil {
		return s.Close()
	}
	return err
}

func TestARepairCanBeCutAtAnyStepAndRunAgain(t *testing.T) {
	t.Parallel()
	dir := copyOf(t, fixture)
	files := []string{"identity", "log/" + lastSegment(), glob(dir, "log/kept-*")[0], glob(dir, "log/*.rows")[0]}
	for _, file := range files {
		edit(t, filepath.Join(dir, file), func(b []byte) []byte { b[min(200, len(b)-1)] ^= 1; return b })
	}
	originals, uncut := contents(t, dir), check(t, copyOf(t, dir), "--repair")
	cuts, done := cutPowerAtEachWrite(t, dir, func(d datadir.Dir) (*datadir.Report, error) { return datadir.Repair(t.Context(), d) })
	var refused int
	for i, cut := range append(cuts, done) {
		d := datadir.Dir{FS: cut, Path: "data"}
		if store.CheckFinished(cut, "data") != nil {
			refused++
			want(t, "whether serve says to finish the repair", strings.Contains(fmt.Sprint(startError(cut, "data")), "--repair"), true)
		}
		_, err := datadir.Repair(t.Context(), d)
		must(t, err)
		report, err := datadir.Check(t.Context(), d)
		must(t, err)
		want(t, fmt.Sprint("the damage and messages after cut ", i), fmt.Sprint(report.Damage, report.Messages), fmt.Sprint("[] ", uncut.Messages))
		for _, file := range files {
			f, err := cut.Open("data/damaged-1/" + file)
			must(t, err)
			kept, err := io.ReadAll(f)
			must(t, errors.Join(err, f.Close()))
			want(t, "whether the original "+file+" is kept", string(kept) == originals[file], true)
		}
	}
	want(t, "whether any cut fell within the swap", refused > 0, true)
	must(t, startError(done, "data"))
}

// The consumer had read "second", and comes back only when its offset names another message.
func TestAConsumerThatHadReadPastTheEndSkipsNothing(t *testing.T) {
	t.Parallel()
	dir, backup := t.TempDir(), t.TempDir()
	b := serve(t, dir, fixtureStart)
	b.send("orders", 0, "first")
	apogee(t, 0, []string{"backup", "--data-dir", dir, "--to", backup})
	b.send("orders", 0, "second")
	b.stop()
	spoil(t, dir, firstSegment, "second", 0)
	check(t, dir, "--repair")
	for _, dir := range []string{dir, backup} {
		b = serve(t, dir, fixtureStart)
		offset, _ := b.send("orders", 0, "new")
		reply := b.Call(wire.PullMessage, fields{
			"consumerGroup": "billing", "topic": "orders", "queueId": 0, "queueOffset": 2, "maxMsgNums": 32,
			"sysFlag": wire.PullHasExpression, "subscription": "*", "commitOffset": -1,
		}, nil)
		want(t, "where the consumer goes on", reply.Int("nextBeginOffset"), offset)
		want(t, "the marks left", len(glob(dir, store.RestoredName)), 0)
		b.stop()
	}
}

func TestDamageToTheLastBatchBeforeAKillIsNoTornWrite(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b := serve(t, dir, fixtureStart)
	b.send("orders", 0, "first")
	b.send("orders", 0, "the last")
	eventually(t, "the sync is witnessed", func() bool {
		segment, err := os.ReadFile(filepath.Join(dir, firstSegment))
		must(t, err)
		return !bytes.HasSuffix(bytes.TrimRight(segment, "\x00"), []byte("the last"))
	})
	killed := copyOf(t, dir)
	removeDerived(t, killed)
	report := check(t, killed)
	want(t, "whether it is sound and whole", len(report.Damage) == 0 && report.TornTail == nil, true)
	spoil(t, killed, firstSegment, "the last", 0)
	apogee(t, 1, []string{"backup", "--data-dir", killed, "--to", t.TempDir()}, "complete but damaged")
	want(t, "whether a start names the cure", strings.Contains(fmt.Sprint(startError(vfs.Default, killed)), "--repair"), true)
	apogee(t, 0, []string{"check", "--data-dir", killed, "--repair"}, "lost: log offset")
	want(t, "the messages", len(serve(t, killed, fixtureStart).read("orders", 0)), 1)
}

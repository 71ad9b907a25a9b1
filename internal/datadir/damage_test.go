package datadir_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/apogee/apogee/internal/datadir"
	"github.com/apogee/apogee/internal/wire"
)

var seeds = flag.Int("seeds", 1, "how many times to do each harm to each kind of file")

type queue struct {
	topic  string
	number int
}

// served reads the fixture's lasting queues, under their own topics or adopted ones.
func (b *broker) served(adopted []string) map[queue][]wire.Record {
	all := map[queue][]wire.Record{}
	for _, q := range []queue{{"orders", 0}, {"orders", 1}, {"late", 0}} {
		all[q] = b.read(q.topic, q.number)
	}
	for _, topic := range adopted {
		for number := range 2 {
			if found := b.read(topic, number); len(found) > 0 && strings.HasPrefix(string(found[0].Body), "order") {
				all[queue{"orders", number}] = found
			} else if len(found) > 0 && len(found[0].Body) <= 3 {
				all[queue{"late", number}] = found
			}
		}
	}
	return all
}

func original(t *testing.T) map[queue][]wire.Record {
	b := serve(t, copyOf(t, fixture), fixtureEnd)
	defer b.stop()
	return b.served(nil)
}

func within(s datadir.Span, offset int64) bool {
	return s.First <= offset && (offset <= s.Last || s.Last < 0)
}

// A harm returns a file's content after damage at a byte, or nil to delete it.
var harms = map[string]func(b []byte, at int, bit byte) []byte{
	"flip":        func(b []byte, at int, bit byte) []byte { b[at] ^= bit; return b },
	"flip header": func(b []byte, at int, bit byte) []byte { b[at%32] ^= bit; return b },
	"zero":        func(b []byte, at int, _ byte) []byte { clear(b[at/512*512 : min(at/512*512+512, len(b))]); return b },
	"zero start":  func(b []byte, _ int, _ byte) []byte { clear(b[:min(512, len(b))]); return b },
	"truncate":    func(b []byte, at int, _ byte) []byte { return b[:at] },
	"delete":      func([]byte, int, byte) []byte { return nil },
}

func edit(t *testing.T, path string, change func([]byte) []byte) {
	b, err := os.ReadFile(path)
	must(t, err)
	if b = change(b); b == nil {
		must(t, os.Remove(path))
	} else {
		must(t, os.WriteFile(path, b, 0o600))
	}
}

func TestEveryHarmToEveryKindOfFile(t *testing.T) {
	t.Parallel()
	before, segments := original(t), glob(fixture, "log/0*.log")
	for kind, files := range map[string][]string{
		"segment": segments[:len(segments)-1], "last segment": segments[len(segments)-1:], "kept": glob(fixture, "log/kept-*"),
		"snapshot": glob(fixture, "log/*.rows"), "identity": {"identity"}, "index": glob(fixture, "index/*"), "state": glob(fixture, "state/[0M]*[^g]"), // tables and manifests
	} {
		for harm := range harms {
			for seed := range 2 * *seeds {
				// Without derived data, nothing shows how far the last segment went.
				bare, name := seed%2 == 1, fmt.Sprintf("%s/%s/%d", kind, harm, seed)
				if bare && (kind == "index" || kind == "state" || kind == "last segment") {
					continue
				}
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					random, dir := rand.New(rand.NewPCG(xxhash.Sum64String(name), 0)), copyOf(t, fixture)
					file := files[random.IntN(len(files))]
					if bare {
						removeDerived(t, dir)
					}
					edit(t, filepath.Join(dir, file), func(b []byte) []byte {
						return harms[harm](b, random.IntN(len(strings.TrimRight(string(b), "\x00"))), 1<<random.IntN(8))
					})
					// Pebble's files have bytes that nothing reads.
					report := checkAndRepair(t, dir, file, kind != "state" && (kind != "index" || harm != "delete"))
					lost := wantAllTheRest(t, dir, before, report, !bare)
					if strings.HasPrefix(harm, "flip") && lost > 1 || harm == "flip header" && lost > 0 || !strings.Contains(file, ".log") && lost > 0 {
						t.Errorf("it lost %d messages: %+v", lost, report)
					}
				})
			}
		}
	}
}

func checkAndRepair(t *testing.T, dir, file string, mustShow bool) datadir.Report {
	damaged := contents(t, dir)
	found := check(t, dir)
	wantUnchanged(t, dir, damaged)
	_, exists := damaged[file]
	if mustShow && !slices.ContainsFunc(found.Damage, func(d datadir.Damage) bool {
		return d.File == filepath.Join(dir, file) || !exists || strings.Contains(d.Reason, "cut short")
	}) {
		t.Fatalf("check does not name %s: %+v", file, found)
	}
	report := check(t, dir, "--repair")
	if again := check(t, dir); len(again.Damage) > 0 {
		t.Fatalf("after the repair %+v, there is %+v", report, again.Damage)
	}
	after := contents(t, dir)
	for name, content := range damaged {
		if (strings.HasPrefix(name, "log/") || name == "identity") && after[name] != content && after["damaged-1/"+name] != content {
			t.Fatalf("the original %s is gone", name)
		}
	}
	return report
}

// wantAllTheRest checks that each message is either served as before or reported lost, and returns
// how many are lost. With witnesses, the report must have their queue offsets too, and none be reused.
func wantAllTheRest(t *testing.T, dir string, before map[queue][]wire.Record, report datadir.Report, witnesses bool) (lost int) {
	b := serve(t, dir, fixtureEnd)
	after, lastLogOffset := b.served(report.Adopted), int64(0)
	for q, records := range before {
		for _, r := range records {
			lastLogOffset = max(lastLogOffset, r.LogOffset)
			listed := slices.ContainsFunc(report.LostMessages, func(l datadir.Loss) bool {
				return l.Topic == q.topic && l.Queue == q.number && l.Offsets != nil && within(*l.Offsets, r.QueueOffset)
			})
			if len(after[q]) > 0 && after[q][0].LogOffset == r.LogOffset {
				want(t, "a message", fmt.Sprint(after[q][0].QueueOffset, string(after[q][0].Body), listed), fmt.Sprint(r.QueueOffset, string(r.Body), false))
				after[q] = after[q][1:]
				continue
			}
			lost++
			// No index file covers the last segment.
			known := witnesses && !slices.ContainsFunc(report.Damage, func(d datadir.Damage) bool {
				return filepath.Base(d.File) >= lastSegment() && !strings.Contains(d.File, "kept")
			})
			if !slices.ContainsFunc(report.LostRecords, func(s datadir.Span) bool { return within(s, r.LogOffset) }) || known && !listed {
				t.Fatalf("offset %d of %v, log offset %d, is lost in silence: %+v", r.QueueOffset, q, r.LogOffset, report)
			}
			if known && b.ask(wire.GetMaxOffset, "", q.topic, q.number) <= r.QueueOffset {
				t.Fatalf("offset %d of %v will be given again", r.QueueOffset, q)
			}
		}
	}
	for q, extra := range after {
		if len(extra) > 0 && (!report.LostRows || q.topic != "late" || extra[0].LogOffset <= lastLogOffset) { // a timer may fire again
			t.Fatalf("%v has a message that it never had: %+v", q, extra[0])
		}
	}
	if _, logOffset := b.send("new", 0, "after"); logOffset <= lastLogOffset {
		t.Fatalf("log offset %d is given again", logOffset)
	}
	want(t, "the messages of a new topic", len(b.read("new", 0)), 1)
	b.send("orders", 0, "after")
	b.stop()
	want(t, "the damage after serving", len(check(t, dir).Damage), 0)
	return lost
}

func lastSegment() string { return filepath.Base(slices.Max(glob(fixture, "log/0*.log"))) }

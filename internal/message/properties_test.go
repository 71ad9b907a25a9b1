package message

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func table(p Properties) map[string]string {
	pairs := map[string]string{}
	for name, value := range p.All() {
		pairs[string(name)] = string(value)
	}
	return pairs
}

// FuzzProperties holds every reader and writer to a plain split of the text.
func FuzzProperties(f *testing.F) {
	for _, text := range []string{
		"", "TAGS\x01paid\x02KEYS\x01 k1  k2\x02UNIQ_KEY\x01AB\x02", "TAGS\x01old\x02TAGS\x01new", "TAGS\x01kept\x02TAGS\x01",
		"\x02\x02no value\x02\x01no name\x02a\x01b\x01c\x02", "unfinished",
	} {
		f.Add(text, Tags)
	}
	f.Fuzz(func(t *testing.T, text, name string) {
		want := map[string]string{}
		for pair := range strings.SplitSeq(text, "\x02") {
			if name, value, _ := strings.Cut(pair, "\x01"); name != "" && value != "" {
				want[name] = value
			}
		}
		p := Properties(text)
		if got := table(p); !maps.Equal(got, want) || string(p.Get(name)) != want[name] {
			t.Fatalf("got %q, and %q for %q; want %q", got, p.Get(name), name, want)
		}
		labels := p.Labels()
		if string(labels.Tag) != want[Tags] || string(labels.Keys) != want[Keys] || string(labels.UniqueID) != want[UniqueID] {
			t.Fatalf("got the labels %q of %q", labels, want)
		}
		keys := strings.FieldsFunc(want[Keys], func(r rune) bool { return r == ' ' })
		if got := slices.Collect(SplitKeys(labels.Keys)); fmt.Sprintf("%q", got) != fmt.Sprintf("%q", keys) {
			t.Fatalf("got the keys %q, want %q", got, keys)
		}

		without := maps.Clone(want)
		if delete(without, name); !maps.Equal(table(p.Without(name)), without) || string(p) != text {
			t.Fatalf("without %q: got %q, and the original became %q", name, p.Without(name), p)
		}
		if got := p.With(Tags, "v"); string(got.Get(Tags)) != "v" || string(got.Get(Keys)) != want[Keys] || string(p) != text {
			t.Fatalf("with a new tag: got %q, and the original became %q", got, p)
		}
		if want["added"], p = "v", p.Append("added", "v"); !maps.Equal(table(p), want) || p.Open() {
			t.Fatalf("appending gave %q", p)
		}
	})
}

func TestIteratorsStopWhenAsked(t *testing.T) {
	var seen []string
	for name := range Properties("a\x011\x02b\x012").All() {
		seen = append(seen, string(name))
		break
	}
	for key := range SplitKeys([]byte("c d")) {
		seen = append(seen, string(key))
		break
	}
	if !slices.Equal(seen, []string{"a", "c"}) {
		t.Errorf("saw %q", seen)
	}
}

func TestReadingPropertiesAllocatesNothing(t *testing.T) {
	p, size := Properties("TAGS\x01paid\x02KEYS\x01k1 k2\x02WAIT\x01true"), 0
	n := testing.AllocsPerRun(100, func() {
		size = len(p.Get(Wait))
		for key := range SplitKeys(p.Labels().Keys) {
			size += len(key)
		}
	})
	if n != 0 || size != len("truek1k2") {
		t.Errorf("read %d bytes with %v allocations", size, n)
	}
}

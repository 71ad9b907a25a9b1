package sql92

import (
	"regexp"
	"testing"
)

func FuzzFilter(f *testing.F) {
	f.Add(typicalFilter, []byte(typicalMessage))
	f.Add("NOT (a <> -1.5e3 OR b IS NOT NULL) /* c */ -- d\n", []byte("a\x01-0x1.8p1d\x02b"))
	f.Add("a NOT CONTAINS 'it''s' = (b NOT BETWEEN 1L AND c)", []byte("a\x01x\x02b\x01٣\x02c\x01NaN"))
	f.Add("a != \"x\"", []byte{})
	located := regexp.MustCompile(`^line [1-9]\d*, column [1-9]\d*: \S`)

	f.Fuzz(func(t *testing.T, filter string, encoded []byte) {
		prog, err := Compile(filter)
		if err != nil {
			if len(filter) <= MaxLength && !located.MatchString(err.Error()) {
				t.Fatalf("the error names no place: %v", err)
			}
			return
		}
		matched := prog.Matches(encoded)
		if prog.Matches(append([]byte("no such name\x011\x02"), encoded...)) != matched {
			t.Fatal("an unrelated property changed the result")
		}
		if prog.Matches(encoded) != matched {
			t.Fatal("the result changed on a second run")
		}
	})
}

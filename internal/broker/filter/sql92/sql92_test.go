package sql92

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/apogee/apogee/internal/message"
)

// properties encodes "a=1;b=2".
func properties(s string) message.Properties {
	return message.Properties(strings.NewReplacer("=", "\x01", ";", "\x02").Replace(s))
}

func mustCompile(t testing.TB, filter string) *Program {
	t.Helper()
	prog, err := Compile(filter)
	if err != nil {
		t.Fatalf("%.60s: %v", filter, err)
	}
	return prog
}

// outcome tells the four truths apart through Matches alone.
func outcome(t *testing.T, filter string, p message.Properties) string {
	t.Helper()
	for _, probe := range []string{"= TRUE", "= FALSE", "IS NULL"} {
		if mustCompile(t, "(("+filter+") OR FALSE) "+probe).Matches(p) {
			return probe[strings.IndexByte(probe, ' ')+1:]
		}
	}
	return "aborted"
}

// numbered joins n terms, each the format applied to its index.
func numbered(n int, format, separator string) string {
	terms := make([]string, n)
	for i := range terms {
		terms[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(terms, separator)
}

func TestOutcomes(t *testing.T) {
	p := properties("one=1;ten=10;two=2;real=1.5;big=3000000000;s=it's;yes=True;empty=;twice=a;twice=b;TAGS=订单")
	for want, filters := range map[string][]string{
		"TRUE": {
			"one = 1", "1 = one", "one <> 2", "one = 1.0", "one = '1'", "real > 1.0", "real > 0.0", "one > -1", "one = +1",
			"big > 2147483648", "two < ten", "'1' = 1", "s = 'it''s'", "yes = TRUE", "s = FALSE", "twice = 'b'",
			"one between 1 and 1", "one NOT BETWEEN 2 AND 3", "one NOT BETWEEN 3 AND -3", "two BETWEEN one AND ten",
			"TAGS IN ('x', '订单')", "s NOT IN ('x')", "s CONTAINS 't'", "s STARTSWITH 'it'", "s NOT ENDSWITH 'it'",
			"none IS NULL", "empty IS NULL", "ONE IS NULL", "one IS NOT NULL", "none = none", "one <> none", "-one IS NULL",
			"none = 1 OR one = 1", "one = 1 OR s = 1", "TRUE OR TRUE AND FALSE", "NOT (one = 2)",
			"one /* 2 */ = -- 3\n 1",
		},
		"FALSE": {
			"one = '1.0'", "ten < two", "one = none", "yes", "1 = TRUE", "NOT one = 1", "s IN ('IT''S')",
			"none = 1 AND one = 2", "one = 2 AND s = 1", "one BETWEEN none AND 0", "real BETWEEN 2.0 AND 3",
			"s CONTAINS ''", "s NOT CONTAINS ''", "none CONTAINS 'x'", "none NOT STARTSWITH 'x'", "1 ENDSWITH '1'",
		},
		"NULL": {
			"NULL", "none", "none = 1", "none <> 1", "none = one", "none > 1", "s > none", "-one < 0", "NOT (none = 1)",
			"none IN ('x')", "none NOT IN ('x')", "none NOT BETWEEN 1 AND 2", "one BETWEEN none AND 2",
			"none = 1 OR FALSE", "none = 1 AND TRUE",
		},
		"aborted": {
			"real > 1", "real <> 1", "big > 1", "big > 1L", "s < one", "s = 1 OR TRUE", "NOT (s = 1)", "TRUE = yes",
			"none = 1 AND s = 1", "none = (s = 1)", "real BETWEEN 1.0 AND 2",
		},
	} {
		for _, filter := range filters {
			if got := outcome(t, filter, p); got != want {
				t.Errorf("%s is %s, want %s", filter, got, want)
			}
			if got := mustCompile(t, filter).Matches(p); got != (want == "TRUE") {
				t.Errorf("%s is %s, yet Matches gives %v", filter, want, got)
			}
		}
	}
}

func TestNumbersAreReadAsInJava(t *testing.T) {
	for filter, tc := range map[string]struct{ match, miss []string }{
		"a = 10":                   {[]string{"+10", "010", "１０", "١0"}, []string{" 10", "10.0", "1e1", "10L", "1_0", "0xa", "𝟏0", "18446744073709551626"}},
		"a < 0":                    {[]string{"-2147483648"}, []string{"-2147483649", "-0", "-"}},
		"a < -2147483648":          {[]string{"-9223372036854775808"}, []string{"-9223372036854775809", "9223372036854775808"}},
		"a = 10.0":                 {[]string{"10", " 10.\n", "1E+1", ".1e2f", "10D", "0x1.4p3"}, []string{"1_0", "0xa", "１０", "10e", "10 f", "10L"}},
		"a > 1e308":                {[]string{"Infinity", "1e999", "NaN", "-NaN"}, []string{"Inf", "infinity", "nan", "-Infinity"}},
		"a < 0.0":                  {[]string{"-0.0", "-1e-9"}, []string{"0", "1e-999", "NaN"}},
		"a = 9007199254740993":     {[]string{"9007199254740993"}, []string{"9007199254740992"}},
		"a BETWEEN 0.0 AND 0.1e+1": {[]string{"0", "1"}, []string{"1.0001"}},
	} {
		prog := mustCompile(t, filter)
		for want, values := range map[bool][]string{true: tc.match, false: tc.miss} {
			for _, v := range values {
				if got := prog.Matches(properties("a=" + v)); got != want {
					t.Errorf("%s with a = %q gives %v", filter, v, got)
				}
			}
		}
	}
}

func TestHarmlessTails(t *testing.T) {
	for _, filter := range []string{"a > 0)", "(a > 0)) ,", "a > 0 -- it's so", "a > 0L", "a > 0.5f", "a = --1"} {
		if prog := mustCompile(t, filter); !prog.Matches(properties("a=1")) || prog.Matches(properties("a=0")) {
			t.Errorf("%s must match a = 1 and not a = 0", filter)
		}
	}
}

func TestLongFilters(t *testing.T) {
	for name, tc := range map[string]struct{ filter, match, miss string }{
		"OR chain":     {numbered(4000, "(a = %d)", " OR "), "a=3999", "a=4000"},
		"AND chain":    {numbered(4000, "a <> %d", " AND "), "a=4000", "a=3999"},
		"IN list":      {"a IN (" + numbered(8000, "'%d'", ",") + ")", "a=7999", "a=8000"},
		"many names":   {numbered(4000, "p%d = 1", " OR "), "p0=0;p3999=1", "p4000=1"},
		"deepest":      {strings.Repeat("(", MaxDepth) + "a = 1" + strings.Repeat(")", MaxDepth), "a=1", "a=2"},
		"longest":      {"a = 1" + strings.Repeat(" ", MaxLength-5), "a=1", "a=2"},
		"deep BETWEEN": {strings.Repeat("-(", 200) + "a > 1" + strings.Repeat(") BETWEEN 1 AND 2", 200) + " IS NULL", "a=1", "a=x"},
	} {
		if prog := mustCompile(t, tc.filter); !prog.Matches(properties(tc.match)) || prog.Matches(properties(tc.miss)) {
			t.Errorf("%s: must match %s and not %s", name, tc.match, tc.miss)
		}
	}
}

func TestConcurrentMatchesShareNoValues(t *testing.T) {
	prog := mustCompile(t, numbered(2*stackNames, "p%d = 1", " OR "))
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			match, miss := properties(fmt.Sprintf("p%d=1", i)), properties("other=1")
			for range 1000 {
				if !prog.Matches(match) || prog.Matches(miss) {
					t.Error("a message was judged by another's properties")
					return
				}
			}
		})
	}
	wg.Wait()
}

const typicalFilter = "TAGS IN ('paid', 'sent') AND price BETWEEN 9.5 AND 100.0 AND count > 1 AND vip = TRUE"

var typicalMessage = properties("UNIQ_KEY=7F00000100002A9F0000000000000001;WAIT=true;TAGS=paid;price=19.99;count=3;vip=true")

func TestMatchesDoesNotAllocate(t *testing.T) {
	for _, filter := range []string{typicalFilter, "TAGS > 1", "TAGS > 1.5", "UNIQ_KEY IN (" + numbered(100, "'%d'", ",") + ")"} {
		prog := mustCompile(t, filter)
		if n := testing.AllocsPerRun(100, func() { prog.Matches(typicalMessage) }); n != 0 {
			t.Errorf("%.60s allocates %v times a message", filter, n)
		}
	}
}

func BenchmarkMatches(b *testing.B) {
	prog := mustCompile(b, typicalFilter)
	for b.Loop() {
		if !prog.Matches(typicalMessage) {
			b.Fatal("no match")
		}
	}
}

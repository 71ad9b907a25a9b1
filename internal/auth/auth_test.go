package auth

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

var here = netip.MustParseAddr("10.0.0.1")

// guarding takes entries such as "deny default Topic:a Pub,Sub 10.0.0.0/8", for the user "u".
func guarding(t testing.TB, entries ...string) *Guard {
	change := Change{Password: new("password")}
	for _, text := range entries {
		var e Entry
		text, e.Deny = strings.CutPrefix(text, "deny ")
		text, e.Default = strings.CutPrefix(text, "default ")
		words := strings.Fields(text)
		e.Resource, e.Actions, e.SourceIPs = words[0], strings.Split(words[1], ","), words[2:]
		change.Put = append(change.Put, e)
	}
	g := NewGuard("c", "", slog.New(slog.DiscardHandler))
	g.Informed.Store(true)
	if r, err := change.Apply(Record{User: User{Name: "u"}}); err != nil || g.Users.Merge(r) != nil {
		t.Fatal(entries, err)
	}
	return g
}

func TestWhichEntryDecides(t *testing.T) {
	for _, c := range []struct {
		entries, topic string
		allowed        bool
	}{
		{"Topic:other Sub", "orders", false},
		{"topic:orders sub", "orders", true},
		{"Topic:Orders Sub", "orders", false},
		{"Topic:orders Pub", "orders", false},
		{"Group:orders Sub", "orders", false},
		{"* All", "orders", true},
		{"* All;deny Topic:* Sub", "orders", false},
		{"deny Topic:o* Sub;Topic:or* Sub", "orders", true},
		{"Topic:orders* Sub;deny Topic:orders Sub", "orders", false},
		{"Topic:* Sub;deny Topic:orders Pub", "orders", true},
		{"deny default Topic:orders Sub;Topic:* Sub", "orders", true},
		{"default Topic:orders Sub;Topic:other Sub", "orders", true},
		{"Topic:orders Sub 10.0.0.0/24", "orders", true},
		{"Topic:orders Sub 10.0.0.2 ::1", "orders", false},
		{"Topic:* Sub;deny Topic:orders Sub 10.0.0.2", "orders", true},
		{"Topic:* Sub", "%DLQ%g", false},
		{"Topic:* Sub", "%RETRY%g", false},
		{"Topic:%DLQ%* Sub", "%DLQ%g", true},
		{"Group:g Sub", "%DLQ%g", true},
		{"Group:g Sub;deny Topic:%DLQ%g All", "%DLQ%g", false},
		{"Topic:other Sub", "%DLQ%TOOLS_CONSUMER", false},
	} {
		caller, err := guarding(t, strings.Split(c.entries, ";")...).Admit("u", here, Password("password"))
		if err != nil || (caller.OnTopic(Sub, c.topic) == nil) != c.allowed {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestEntriesThatCannotBeUsed(t *testing.T) {
	for saying, e := range map[string]Entry{
		"not a resource":  {Resource: "orders", Actions: []string{"Pub"}},
		"a prefix*":       {Resource: "Topic:a*b", Actions: []string{"Pub"}},
		"not an action":   {Resource: "*", Actions: []string{"Read"}},
		"needs an action": {Resource: "*"},
		"not a source":    {Resource: "*", Actions: []string{"Pub"}, SourceIPs: []string{"10.0.0.*"}},
	} {
		if _, err := (Change{Password: new("password"), Put: []Entry{e}}).Apply(Record{User: User{Name: "u"}}); err == nil || !strings.Contains(err.Error(), saying) {
			t.Errorf("%+v: got %v, want %q", e, err, saying)
		}
	}
}

func TestBooksAgreeInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var records []Record
	for range 200 {
		records = append(records, Record{User{Name: fmt.Sprint(random.IntN(10))}, strings.Repeat("p", random.IntN(3)), random.Int64N(8)})
	}
	digests := map[uint64]bool{}
	for range 20 {
		var b Book
		for _, i := range random.Perm(len(records)) {
			if err := b.Merge(records[i]); err != nil {
				t.Fatal(err)
			}
		}
		digests[b.Digest()] = true
	}
	if len(digests) != 1 {
		t.Errorf("there are %d outcomes", len(digests))
	}
}

func TestAnOldSignatureIsRefused(t *testing.T) {
	g := guarding(t)
	for age, good := range map[time.Duration]bool{0: true, -14 * time.Hour: true, 12 * time.Hour: true, 16 * time.Hour: false} {
		date, authorization := SignDate("u//Rocketmq", "password", time.Now().Add(-age))
		if _, _, err := g.AdmitDate(date, authorization, here, nil); (err == nil) != good {
			t.Errorf("after %s: %v", age, err)
		}
	}
}

func FuzzCredentials(f *testing.F) {
	date, authorization := SignDate("u", "wrong", time.Now())
	f.Add(date, authorization)
	f.Add("", "dTo5OTk5OTk5OTk5OTk6")
	f.Fuzz(func(t *testing.T, date, text string) {
		g := guarding(t)
		byDate, _, _ := g.AdmitDate(date, text, here, nil)
		bySession, _, _ := g.AdmitSession(text, here)
		if byDate != nil || bySession != nil {
			t.Errorf("%q was let in", text)
		}
		if r, err := parseResource(text); err == nil {
			if again, err := parseResource(r.String()); err != nil || again != r {
				t.Errorf("%q is %v, and then %v (%v)", text, r, again, err)
			}
		}
	})
}

func TestRefusalsDoNotTellWhichUsersThereAre(t *testing.T) {
	answers := func(name string) (all []error) {
		g := guarding(t)
		for _, name := range append(slices.Repeat([]string{name}, guessBurst+1), "nobody", "u") {
			_, err := g.Admit(name, here, Password("wrong"))
			all = append(all, err)
		}
		return all
	}
	if known, unknown := answers("u"), answers("x"); !slices.Equal(known, unknown) {
		t.Errorf("a user's name gets %v, and another %v", known[guessBurst:], unknown[guessBurst:])
	}
}

func TestGuessesAreLimitedByNameAndAddress(t *testing.T) {
	g, tried := guarding(t), 0
	admitted := func(from netip.Addr) bool {
		_, err := g.Admit("u", from, Password("password"))
		return err == nil
	}
	for range 100 {
		_, _ = g.Admit("nobody", here, Password("wrong"))
	}
	if !admitted(here) {
		t.Error("another name's guesses locked the user out")
	}
	for range 100 {
		_, _ = g.Admit("u", here, func(password string) bool {
			if password == "password" {
				tried++
			}
			return false
		})
	}
	if tried != guessBurst || admitted(here) || !admitted(here.Next()) {
		t.Errorf("%d guesses were tried, or the wrong address is locked out", tried)
	}
}

package console

import (
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/broker/admin"
)

func templateTexts(t *testing.T) map[string]string {
	t.Helper()
	texts := map[string]string{}
	if err := fs.WalkDir(pages, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := pages.ReadFile(name)
		texts[name] = string(text)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return texts
}

func TestEveryPhraseIsTranslated(t *testing.T) {
	used, translated := map[string]bool{}, regexp.MustCompile(`[{( ]t "([^"]*)"`)
	for _, text := range templateTexts(t) {
		for _, match := range translated.FindAllStringSubmatch(text, -1) {
			used[match[1]] = true
		}
	}
	for _, words := range vocabulary() {
		for _, phrase := range words {
			used[phrase] = true
		}
	}
	for phrase := range used {
		values := []any{"<1>", "<2>", "<3>", "<4>"}[:strings.Count(phrase, "%s")]
		said := chinese.say(phrase, values...)
		if chinese.phrases()[phrase] == "" {
			t.Errorf("zh.json lacks %q", phrase)
		} else if strings.Contains(said, "%") || slices.ContainsFunc(values, func(v any) bool { return !strings.Contains(said, v.(string)) }) {
			t.Errorf("%q does not have the values of %q", said, phrase)
		}
	}
	for phrase := range chinese.phrases() {
		if !used[phrase] {
			t.Errorf("nothing uses %q; take it out of zh.json", phrase)
		}
	}
}

func TestTemplatesHaveNoUntranslatedWords(t *testing.T) {
	actions, elements, words := regexp.MustCompile(`(?s){{.*?}}`), regexp.MustCompile(`<(?:"[^"]*"|[^>"])*>`), regexp.MustCompile(`[A-Za-z]\w+`)
	spoken := regexp.MustCompile(`(?:aria-label|title|alt|data-confirm|data-done)="[^"]*[A-Za-z][^"]*"`)
	for name, text := range templateTexts(t) {
		text = actions.ReplaceAllString(text, " ")
		for _, word := range append(words.FindAllString(elements.ReplaceAllString(text, " "), -1), spoken.FindAllString(text, -1)...) {
			if !slices.Contains([]string{"Apogee", "English", "SQL92", "UTC"}, word) {
				t.Errorf(`%s has %s outside {{t "…"}}`, name, word)
			}
		}
	}
}

// valuesOf returns those that the API documents for a field.
func valuesOf[T any](field string) []string {
	f, _ := reflect.TypeFor[T]().FieldByName(field)
	return slices.Sorted(strings.SplitSeq(f.Tag.Get("enum"), ","))
}

func TestTheVocabularyCoversTheAnswers(t *testing.T) {
	for kind, values := range map[string][]string{
		"cause": valuesOf[admin.Finding]("Cause"), "cure": valuesOf[admin.Finding]("Cause"), "event": valuesOf[admin.Event]("What"),
		"story": valuesOf[admin.Story]("State"), "fate": valuesOf[admin.Fate]("State"), "outcome": valuesOf[admin.Redriven]("Outcome"),
	} {
		if worded := slices.Sorted(maps.Keys(vocabulary()[kind])); !slices.Equal(worded, values) {
			t.Errorf("vocabulary.go words each %s of\n%q, but there are\n%q", kind, worded, values)
		}
	}
}

func TestChoiceOfLanguage(t *testing.T) {
	for _, tc := range []struct {
		accepted, switched string
		want               *language
	}{
		{"", "", english}, {"fr", "", english}, {";;=", "", english}, {"en-GB,zh;q=0.9", "", english}, {"zh;q=0,de", "", english},
		{"zh-CN,zh;q=0.9,en;q=0.8", "", chinese}, {"ZH-tw", "", chinese}, {"fr,en;q=0.2,zh;q=0.5", "", chinese},
		{"zh", "en", english}, {"en", "zh", chinese}, {"zh", "nonsense", chinese},
	} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		if r.Header.Set("Accept-Language", tc.accepted); tc.switched != "" {
			r.AddCookie(&http.Cookie{Name: languageCookie, Value: tc.switched})
		}
		if got := languageOf(r); got != tc.want {
			t.Errorf("accepting %q, switched to %q: got %s", tc.accepted, tc.switched, got.tag)
		}
	}
}

func TestDurations(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Hour: "0 s", time.Millisecond: "0 s", 200 * time.Second: "3 min 20 s", time.Hour + time.Second: "1 h", 49*time.Hour + time.Minute: "2 d 1 h",
	} {
		if got := english.duration(d); got != want {
			t.Errorf("%v: got %q, want %q", d, got, want)
		}
	}
}

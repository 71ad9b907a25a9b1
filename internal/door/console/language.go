package console

import (
	"cmp"
	_ "embed" // for zh.json
	"encoding/json"
	"fmt"
	"net/http"
	"sync"

	tags "golang.org/x/text/language"
)

// A language has a translation of each English phrase in the templates and the vocabulary.
type language struct {
	tag     string
	phrases func() map[string]string
}

//go:embed zh.json
var chinesePhrases []byte

var (
	english = &language{"en", func() map[string]string { return nil }}
	chinese = &language{"zh-Hans", sync.OnceValue(func() (phrases map[string]string) {
		if err := json.Unmarshal(chinesePhrases, &phrases); err != nil {
			panic(err)
		}
		return phrases
	})}
	languages = []*language{english, chinese}
)

// languageCookie is set by the switch, in static/main.js.
const languageCookie = "apogee-language"

// languageOf goes by the switch, or else by the first of the browser's languages that there is.
func languageOf(r *http.Request) *language {
	wanted, _, _ := tags.ParseAcceptLanguage(r.Header.Get("Accept-Language")) // none, if it is malformed
	if cookie, err := r.Cookie(languageCookie); err == nil {
		wanted = append([]tags.Tag{tags.Make(cookie.Value)}, wanted...)
	}
	for _, tag := range wanted {
		switch base, _, _ := tag.Raw(); base.String() {
		case "en":
			return english
		case "zh":
			return chinese
		}
	}
	return english
}

// say translates a phrase, and fills in any %s.
func (l *language) say(phrase string, values ...any) string {
	if phrase = cmp.Or(l.phrases()[phrase], phrase); len(values) == 0 {
		return phrase
	}
	return fmt.Sprintf(phrase, values...)
}

// word says one of the vocabulary's values. One from a later release on another node stays as it is.
func (l *language) word(kind string, value any) string {
	name := fmt.Sprint(value)
	return l.say(cmp.Or(vocabulary()[kind][name], name))
}

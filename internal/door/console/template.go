package console

import (
	"embed"
	"encoding/json"
	"html/template"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
)

//go:embed pages
var pages embed.FS

// templatesOf returns a page in each language. A page defines "title" and "content", and may define
// "tools" for beside its title, and "form" for what is shown even if there is no Data.
func templatesOf(page string, now func() time.Time) map[*language]func() *template.Template {
	templates := map[*language]func() *template.Template{}
	for _, l := range languages {
		templates[l] = sync.OnceValue(func() *template.Template {
			return template.Must(template.New("layout.html").Funcs(functions(l, now)).ParseFS(pages, "pages/layout.html", "pages/parts/*.html", "pages/"+page+".html"))
		})
	}
	return templates
}

// None of these returns template.HTML or its kin, so all that they return is escaped.
func functions(l *language, now func() time.Time) template.FuncMap {
	return template.FuncMap{
		"language": func() string { return l.tag },
		"t":        l.say,
		"word":     l.word,
		"tone":     tone,
		"age":      func(t time.Time) string { return l.duration(now().Sub(t)) },
		"wait":     func(t time.Time) string { return l.duration(t.Sub(now())) },
		"span": func(text string) (string, error) {
			d, err := time.ParseDuration(text)
			return l.duration(d), err
		},
		"count": count,
		"rate":  func(r float64) string { return humanize.FormatFloat("#,###.#", r) },
		"bytes": func(n any) string { return humanize.IBytes(uint64(max(integer(n), 0))) },
		"minus": func(a, b int64) int64 { return a - b },
		"path":  path,
		"story": storyPath,
		"body":  body,
		"cut":   cut,
		"list":  func(items ...any) []any { return items },
		"json": func(value any) (string, error) {
			text, err := json.Marshal(value)
			return string(text), err
		},
	}
}

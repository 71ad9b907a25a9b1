package console

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/apogee/apogee/internal/broker/admin"
)

func integer(n any) int64 { return reflect.ValueOf(n).Convert(reflect.TypeFor[int64]()).Int() }

func count(n any) string { return humanize.Comma(integer(n)) }

// path adds segments to a prefix. Names may have % in them.
func path(prefix string, segments ...any) string {
	for _, segment := range segments {
		prefix += "/" + url.PathEscape(fmt.Sprint(segment))
	}
	return prefix
}

func storyPath(m admin.Message) string {
	return "/trace?" + url.Values{"topic": {cmp.Or(m.OriginTopic, m.Topic)}, "key": {m.ID}}.Encode()
}

// maxDumpBytes bounds a dump, which is five times as long as its bytes.
const maxDumpBytes = 64 << 10

// A shownBody is text, or a dump of what is not.
type shownBody struct {
	Text   string
	Binary bool
	Bytes  int // of the body that Text covers
}

func body(m admin.Message) shownBody {
	if len(m.BodyBase64) == 0 {
		return shownBody{m.Body, false, len(m.Body)}
	}
	raw := m.BodyBase64[:min(len(m.BodyBase64), maxDumpBytes)]
	return shownBody{hex.Dump(raw), true, len(raw)}
}

// cut shortens text to so many characters.
func cut(limit int, text string) string {
	if short := fmt.Sprintf("%.*s", limit, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}

// duration gives the greatest unit and the next, as in "3 min 20 s".
func (l *language) duration(d time.Duration) string {
	var parts []string
	for _, unit := range []struct {
		name string
		size time.Duration
	}{{"day", 24 * time.Hour}, {"hour", time.Hour}, {"minute", time.Minute}, {"second", time.Second}} {
		n, second := d/unit.size, len(parts) > 0
		if d %= unit.size; n > 0 {
			parts = append(parts, count(n)+" "+l.word("unit", unit.name))
		}
		if second {
			break
		}
	}
	return cmp.Or(strings.Join(parts, " "), "0 "+l.word("unit", "second"))
}

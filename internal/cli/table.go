package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/apogee/apogee/internal/operate"
)

// printable keeps another process's text from acting on the terminal.
func printable(text string) string {
	quoted := fmt.Sprintf("%q", strings.ReplaceAll(text, `"`, "'"))
	return quoted[1 : len(quoted)-1]
}

// A table lines up cells. It prints nothing if it gets no row.
type table struct {
	out  *tabwriter.Writer
	head string
}

// newTable takes the headings separated by commas.
func newTable(out io.Writer, head string) *table {
	return &table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), strings.ReplaceAll(head, ",", "\t")}
}

func (t *table) row(cells ...any) {
	if t.head != "" {
		fmt.Fprintln(t.out, t.head)
		t.head = ""
	}
	texts := make([]string, len(cells))
	for i, value := range cells {
		texts[i] = cell(value)
	}
	fmt.Fprintln(t.out, strings.Join(texts, "\t"))
}

func (t *table) flush() { _ = t.out.Flush() } // nothing can be done about a closed terminal

func cell(value any) (text string) {
	switch v := value.(type) {
	case time.Time:
		if !v.IsZero() {
			text = v.Local().Format("2006-01-02T15:04:05.000Z07:00")
		}
	case float64:
		text = fmt.Sprintf("%.1f", v)
	case []string:
		text = strings.Join(v, ",")
	case map[string]string:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			text = strings.TrimPrefix(text+" "+name+"="+v[name], " ")
		}
	default:
		text = fmt.Sprint(v)
	}
	if text == "" {
		return "-"
	}
	return printable(text)
}

// age is by this machine's clock.
func age(since time.Time) string {
	if since.IsZero() {
		return ""
	}
	return max(time.Since(since), 0).Round(time.Second).String()
}

// section prints rows under an empty line.
func section[Row any](out io.Writer, head string, rows []Row, cells func(Row) []any) {
	if len(rows) > 0 {
		fmt.Fprintln(out)
	}
	t := newTable(out, head)
	for _, row := range rows {
		t.row(cells(row)...)
	}
	t.flush()
}

// lacking fails a command whose answer is only a part, after that part has been printed.
func lacking(r operate.Reach) error {
	if len(r.Unreachable) == 0 {
		return nil
	}
	return fmt.Errorf("this lacks what %s has: %s", printable(r.Unreachable[0].Broker), printable(r.Unreachable[0].Error))
}

// show prints a result as JSON or for people.
func (s *session) show(result any, reach operate.Reach, forPeople func(io.Writer)) error {
	if !s.asJSON {
		forPeople(s.OutOrStdout())
	} else if err := printJSON(s.OutOrStdout(), result); err != nil {
		return err
	}
	return lacking(reach)
}

// A listing prints rows as they come.
type listing struct {
	*table
	session *session
	rows    int
}

func (s *session) listing(head string) *listing {
	return &listing{table: newTable(s.OutOrStdout(), head), session: s}
}

func (l *listing) add(value any, cells ...any) error {
	if l.rows++; l.session.asJSON {
		encoder := json.NewEncoder(l.session.OutOrStdout())
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	l.row(cells...)
	return nil
}

// end says so if there was nothing.
func (l *listing) end(nothing string) {
	if l.flush(); l.rows == 0 && !l.session.asJSON {
		fmt.Fprintln(l.session.ErrOrStderr(), nothing)
	}
}

func counted[N int | int64](n N, noun string) string { return english.Plural(int(n), noun, "") }

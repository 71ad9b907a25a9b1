package cli

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/operate"
)

// refOf writes what names a stored message on a command line.
func refOf(r admin.Ref) string { return fmt.Sprintf("%s/%d", r.Broker, r.LogOffset) }

func parseRefs(texts []string) (refs []admin.Ref, _ error) {
	for _, text := range texts {
		at := strings.LastIndex(text, "/")
		logOffset, err := strconv.ParseInt(text[at+1:], 10, 64)
		if at <= 0 || err != nil {
			return nil, fmt.Errorf("%q is not a REF, such as broker-a/1042; a list has them in its first column, and apogee message trace finds one by id or key", text)
		}
		refs = append(refs, admin.Ref{Broker: text[:at], LogOffset: logOffset})
	}
	return refs, nil
}

func pathOf(list string, r admin.Ref, more ...string) []string {
	return append([]string{list, r.Broker, strconv.FormatInt(r.LogOffset, 10)}, more...)
}

// criteriaFlags adds those that select messages.
func criteriaFlags(command *cobra.Command) func() (admin.Criteria, error) {
	var c admin.Criteria
	f := command.Flags()
	f.StringVar(&c.Tags, "tags", "", "only with these tags, such as 'paid || shipped'")
	f.StringVar(&c.SQL, "sql", "", "only with such properties: 'amount > 100'")
	f.StringVar(&c.Key, "key", "", "only with this key or id")
	f.StringVar(&c.Containing, "containing", "", "only with this text in the body")
	f.String("since", "", "only those stored since a time, or an age such as 15m")
	f.String("until", "", "only those stored until then")
	return func() (admin.Criteria, error) {
		for flag, at := range map[string]*time.Time{"since": &c.Since, "until": &c.Until} {
			text, ok := f.Lookup(flag).Value.String(), true
			if text != "" {
				*at, ok = operate.ParseTime(text, time.Now())
			}
			if !ok {
				return c, fmt.Errorf("--%s is %q; write a time such as 2027-03-01T09:00:00Z, or an age such as 15m", flag, text)
			}
		}
		return c, nil
	}
}

// A view is how one kind of list of messages looks. Every row begins with the REF and ends with the body.
type view struct {
	head, nothing string
	cells         func(admin.Message) []any
	request       func(args []string) request
}

func preview(m admin.Message) string {
	if m.BodyBase64 != nil {
		return fmt.Sprintf("(%d bytes)", m.Size)
	} else if short := fmt.Sprintf("%.60s", m.Body); len(short) < m.Size {
		return short + "…"
	}
	return m.Body
}

// browseCommand prints pages of messages, up to --limit.
func browseCommand(command *cobra.Command, v view) *cobra.Command {
	criteria, limit := criteriaFlags(command), command.Flags().Int("limit", 100, "stop after so many; 0 lists all")
	return apiCommand(command, func(s *session, args []string) (partial error) {
		c, err := criteria()
		if err != nil {
			return err
		} else if *limit < 0 {
			return fmt.Errorf("--limit is %d; give a count, or 0 for all", *limit)
		}
		r, l, told := v.request(args), s.listing("REF,"+v.head+",BODY"), time.Now()
		defer l.flush()
		r.query = mergeQuery(r.query, c, min(cmp.Or(*limit, admin.MaxRows), admin.MaxRows))
		for pages := 1; ; pages++ {
			page, err := call[operate.Messages](s, r)
			partial = cmp.Or(partial, lacking(page.Reach))
			shown := page.Messages
			if *limit > 0 {
				shown = shown[:min(len(shown), *limit-l.rows)]
			}
			for _, m := range shown {
				err = cmp.Or(err, l.add(m, append(append([]any{refOf(m.Ref)}, v.cells(m)...), preview(m))...))
			}
			if err != nil {
				return err
			} else if full := *limit > 0 && l.rows == *limit; full || !page.More {
				if l.end(v.nothing); page.More || len(shown) < len(page.Messages) {
					fmt.Fprintf(s.ErrOrStderr(), "Stopped at %d; --limit 0 lists all.\n", l.rows)
				}
				return partial
			} else if time.Since(told) > 2*time.Second {
				l.flush()
				fmt.Fprintf(s.ErrOrStderr(), "Still looking: %d found in %d pages.\n", l.rows, pages)
				told = time.Now()
			}
			r.query.Set("cursor", page.Cursor)
		}
	})
}

func mergeQuery(query url.Values, c admin.Criteria, limit int) url.Values {
	for name, value := range map[string]string{"tags": c.Tags, "sql": c.SQL, "key": c.Key, "containing": c.Containing, "limit": strconv.Itoa(limit)} {
		query.Set(name, value)
	}
	for name, at := range map[string]time.Time{"since": c.Since, "until": c.Until} {
		if !at.IsZero() {
			query.Set(name, at.Format(time.RFC3339Nano))
		}
	}
	return query
}

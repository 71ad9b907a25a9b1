package wiretest

import (
	"strconv"
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/wire"
)

// A Reply is a command that the server sent. It owns its bytes.
type Reply struct {
	wire.Header
	Remark string
	Fields map[string]string
	Body   []byte

	t testing.TB
}

// Want fails the test unless the reply has this code and its remark has each of the phrases.
func (r *Reply) Want(code wire.Code, phrases ...string) *Reply {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("got code %d with remark %q, want code %d", r.Code, r.Remark, code)
	}
	for _, phrase := range phrases {
		if !strings.Contains(r.Remark, phrase) {
			r.t.Fatalf("the remark %q lacks %q", r.Remark, phrase)
		}
	}
	return r
}

// OK fails the test unless the reply is a success.
func (r *Reply) OK() *Reply {
	r.t.Helper()
	return r.Want(wire.Success)
}

// Int returns a field that must be a number.
func (r *Reply) Int(name string) int64 {
	r.t.Helper()
	n, err := strconv.ParseInt(r.Fields[name], 10, 64)
	if err != nil {
		r.t.Fatalf("the field %s of %v is not a number", name, r.Fields)
	}
	return n
}

// JSON decodes the body into v.
func (r *Reply) JSON(v any) {
	r.t.Helper()
	if err := wire.UnmarshalBody(r.Body, v); err != nil {
		r.t.Fatalf("%v: %.500s", err, r.Body)
	}
}

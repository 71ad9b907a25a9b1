package wire

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/apogee/apogee/internal/refusal"
)

func withFields(t *testing.T, fields string) *Command {
	return mustDecode(t, frameOf(JSON, `{"extFields":{`+fields+`}}`))
}

func wantInvalid(t *testing.T, err error, field string) {
	t.Helper()
	if refusal.KindOf(err) != refusal.Invalid || !strings.Contains(err.Error(), "field "+field+" ") {
		t.Errorf("got %v, want a refusal that names %s", err, field)
	}
}

func TestParams(t *testing.T) {
	c := withFields(t, `"s":"old","s":"new","low":"-2147483648","big":"2147483648","empty":"","yes":"TRUE","no":"1"`)
	p := c.Params()
	if p.String("s") != "new" || p.Int("low") != math.MinInt32 || p.Int64("big") != 1<<31 || p.IntOr("empty", 5) != 5 || p.Int64Or("absent", -1) != -1 ||
		!p.BoolOr("yes", false) || p.BoolOr("no", true) || !p.BoolOr("empty", true) || p.Err != nil {
		t.Errorf("misread %q; error %v", c.Fields, p.Err)
	}
	for _, field := range []string{"s", "big", "empty", "absent"} {
		p := c.Params()
		p.Int(field)
		p.Int("yes") // a later fault must not hide the first
		wantInvalid(t, p.Err, field)
	}
}

func TestParseIntAgreesWithStrconv(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.StringMatching(`[-+]?[0-9]{17,20}`), rapid.StringMatching(`[-+/-:]{0,5}`)).Draw(t, "text")
		want, err := strconv.ParseInt(text, 10, 64)
		if got, ok := parseInt([]byte(text)); ok != (err == nil) || ok && got != want {
			t.Fatalf("got %d and %t, want %d and %v", got, ok, want, err)
		}
	})
}

func TestSendHeaderNamesTheBadField(t *testing.T) {
	for field, fields := range map[string]string{
		"topic": `"e":"0"`, "queueId": `"b":"T"`, "bornTimestamp": `"b":"T","e":"0","g":"now"`, "flag": `"b":"T","e":"0","h":"4294967296"`,
	} {
		wantInvalid(t, new(SendHeader).Decode(withFields(t, fields)), field)
	}
}

func TestEveryRefusalHasItsOwnCode(t *testing.T) {
	seen := map[Code]bool{Success: true}
	for kind := refusal.Internal; kind <= refusal.NotFound; kind++ {
		code := CodeOf(kind.Errorf("no"))
		if seen[code] {
			t.Errorf("kind %d gives code %d, which means something else", kind, code)
		}
		seen[code] = true
	}
	if got := CodeOf(errors.New("broke")); got != SystemError {
		t.Errorf("a plain error gives code %d", got)
	}
}

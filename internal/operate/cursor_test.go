package operate

import (
	"reflect"
	"testing"
)

func FuzzCursor(f *testing.F) {
	f.Add(cursor{"broker-a": {0, 7, 1 << 40}, "b": {-1}}.String())
	f.Add("YQD_____Dw")
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := parseCursor(text); err == nil {
			if again, err := parseCursor(c.String()); err != nil || !reflect.DeepEqual(c, again) {
				t.Errorf("%v came back as %v (%v)", c, again, err)
			}
		}
	})
}

package namesrv_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/refusal"
)

func TestKVLimits(t *testing.T) {
	var kv namesrv.KV
	put := func(key, value string, fits bool) {
		t.Helper()
		if err := kv.Put("n", key, value); fits && err != nil || !fits && refusal.KindOf(err) != refusal.Forbidden {
			t.Fatalf("putting %d bytes under %s: got %v, want it to fit: %t", len(value), key, err, fits)
		}
	}
	largest := strings.Repeat("x", namesrv.MaxKVBytes-len("nk"))
	put("k", largest, true)
	put("k", largest, true)
	put("k", largest+"x", false)
	put("l", "", false)
	if got, err := kv.Get("n", "k"); got != largest {
		t.Errorf("a refused change left %d bytes and error %v", len(got), err)
	}
	kv.Delete("n", "k")
	kv.Delete("n", "k")
	for i := range namesrv.MaxKVEntries {
		put(fmt.Sprint(i), "v", true)
	}
	put("k", "v", false)
	put("0", "w", true)
}

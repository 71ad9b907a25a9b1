package pace

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/apogee/apogee/internal/refusal"
)

func TestAQuotaPassesThenPausesThenRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Meter
		for i, step := range []struct {
			after    time.Duration
			messages int
			pause    time.Duration
			refused  bool
		}{
			{messages: 100},
			{messages: 50, pause: 500 * time.Millisecond},
			{messages: 250, pause: 3 * time.Second}, // a batch is taken whole
			{messages: 1000, refused: true},
			{after: 3 * time.Second, messages: 1, pause: 10 * time.Millisecond}, // a refusal costs nothing
			{after: time.Hour, messages: 200, pause: time.Second},               // and idleness saves nothing up
		} {
			time.Sleep(step.after)
			if pause, err := m.Send(step.messages, 100, "user", "u"); pause != step.pause || (err != nil) != step.refused || err != nil && refusal.KindOf(err) != refusal.Throttled {
				t.Errorf("step %d: got %s, %v", i, pause, err)
			}
		}
		if pause, err := m.Send(1e6, 0, "user", "u"); pause != 0 || err != nil {
			t.Errorf("with no quota: %s, %v", pause, err)
		}
	})
}

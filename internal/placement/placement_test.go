package placement

import (
	"fmt"
	"testing"
)

func TestJavasValues(t *testing.T) {
	for text, want := range map[string]int32{"": 0, "Aa": 2112, "BB": 2112, "订单": 1129459, "😀": 1772899, "polygenelubricants": -1 << 31} {
		if got := Hash(text); got != want {
			t.Errorf("the hash of %q is %d, want %d", text, got, want)
		}
	}
	if got := OfKey("polygenelubricants", 7); got != 2 {
		t.Errorf("the least hash goes to queue %d of 7, want 2", got)
	}
	queues := []int{0, 1, 2, 3, 4}
	if got := fmt.Sprint(Share(queues, 0, 3), Share(queues, 1, 3), Share(queues, 2, 3), Share(queues, 4, 7), Share(queues, 5, 7)); got != "[0 1] [2 3] [4] [4] []" {
		t.Errorf("the shares are %s", got)
	}
}

package buffer

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestGetHasRoomWhateverWasReleased(t *testing.T) {
	for class := range largestClass + 2 {
		for size := 1<<class - 1; size <= 1<<class+1; size++ {
			(&Buffer{B: make([]byte, max(size-1, 0))}).Release() // slices from elsewhere have odd sizes
			b := Get(size)
			if room := cap(b.B); len(b.B) != 0 || room < size || room >= 4*max(size, 1<<smallestClass) {
				t.Errorf("Get(%d) has length %d and room for %d", size, len(b.B), room)
			}
			b.Release()
		}
	}
}

func TestBuffersKeepTheirOwnBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var buffers [3]*Buffer
		var want [3][]byte
		for i := range buffers {
			buffers[i] = new(Buffer)
		}
		for step := range 30 {
			i, n := rapid.IntRange(0, 2).Draw(t, "buffer"), rapid.IntRange(0, 10_000).Draw(t, "bytes")
			if rapid.IntRange(0, 3).Draw(t, "release") == 3 {
				buffers[i].Release()
				buffers[i], want[i] = Get(n), nil
			}
			b, added := buffers[i], bytes.Repeat([]byte{byte(step)}, n)
			if b.Grow(n); cap(b.B)-len(b.B) < n {
				t.Fatalf("Grow(%d) left room for %d", n, cap(b.B)-len(b.B))
			}
			b.B, want[i] = append(b.B, added...), append(want[i], added...)
			for j, b := range buffers {
				if !bytes.Equal(b.B, want[j]) {
					t.Fatalf("writing to buffer %d spoiled buffer %d", i, j)
				}
			}
		}
	})
}

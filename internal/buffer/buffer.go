// Package buffer lends byte slices, so that busy paths allocate nothing and idle
// connections hold nothing.
package buffer

import (
	"math/bits"
	"sync"
)

const (
	smallestClass = 10 // 1 KiB
	largestClass  = 23 // 8 MiB; anything larger is left to the collector
)

var pools [largestClass + 1]sync.Pool

// A Buffer is a borrowed slice.
type Buffer struct{ B []byte }

// Get returns an empty buffer with room for at least size bytes.
func Get(size int) *Buffer {
	class := max(bits.Len(uint(max(size, 1)-1)), smallestClass)
	if class > largestClass {
		return &Buffer{B: make([]byte, 0, size)}
	}
	if b, ok := pools[class].Get().(*Buffer); ok {
		return b
	}
	return &Buffer{B: make([]byte, 0, 1<<class)}
}

// Grow makes room for n more bytes, trading the slice for a larger pooled one if need be.
func (b *Buffer) Grow(n int) {
	if cap(b.B)-len(b.B) < n {
		b.trade(n)
	}
}

func (b *Buffer) trade(n int) {
	other := Get(max(len(b.B)+n, 2*cap(b.B)))
	b.B, other.B = append(other.B, b.B...), b.B
	other.Release()
}

// Release gives the buffer back. Neither it nor any slice of it may be used afterwards.
func (b *Buffer) Release() {
	if class := bits.Len(uint(cap(b.B))) - 1; smallestClass <= class && class <= largestClass {
		b.B = b.B[:0]
		pools[class].Put(b)
	}
}

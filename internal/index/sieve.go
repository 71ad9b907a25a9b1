package index

import (
	"iter"
	"sync"
)

// With these, about one block in 16 is searched in vain, for a quarter more memory than the keys take.
const blockKeys, blockBits = 512, 8192

// A sieve spares a search most of a run's keys, which are not sorted. It has a bitmap of the hashes in
// each whole block of them. Searches build it, so sends pay nothing.
type sieve struct {
	mu     sync.Mutex
	blocks [][blockBits / 64]uint64
}

// find yields the position in each pair that has a hash, last first. Between calls keys may only grow.
func (s *sieve) find(keys pairs, hash uint32) iter.Seq[uint32] {
	s.mu.Lock()
	for start := len(s.blocks) * blockKeys; start+blockKeys <= keys.len(); start += blockKeys {
		var block [blockBits / 64]uint64
		for i := range blockKeys {
			bit := keys.value(start+i) % blockBits
			block[bit/64] |= 1 << (bit % 64)
		}
		s.blocks = append(s.blocks, block)
	}
	blocks, bit := s.blocks, hash%blockBits
	s.mu.Unlock()
	return func(yield func(uint32) bool) {
		for b := keys.len() / blockKeys; b >= 0; b-- {
			if b < len(blocks) && blocks[b][bit/64]>>(bit%64)&1 == 0 {
				continue
			}
			for position := range keys[b*blockKeys*pairBytes : min((b+1)*blockKeys*pairBytes, len(keys))].find(hash) {
				if !yield(position) {
					return
				}
			}
		}
	}
}

// find yields the position in each pair that has a value, last first.
func (p pairs) find(value uint32) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for i := p.len() - 1; i >= 0; i-- {
			if p.value(i) == value && !yield(p.position(i)) {
				return
			}
		}
	}
}

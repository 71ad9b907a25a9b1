package index

import (
	"iter"
	"sync"
)

// With these, about one block in 100 is searched in vain, for a quarter more memory than the keys take.
const blockKeys, blockWords = 512, 128

// A sieve spares a search most of a run's keys, which are not sorted. It has a Bloom filter of the hashes in
// each whole block of them. Searches build it, so sends pay nothing.
type sieve struct {
	mu     sync.Mutex
	blocks [][blockWords]uint64
}

func bitsOf(hash uint32) (word uint32, bits uint64) {
	return hash % blockWords, 1<<(hash>>8&63) | 1<<(hash>>14&63) | 1<<(hash>>20&63)
}

// find yields the position in each pair that has a hash, last first. Between calls keys may only grow.
func (s *sieve) find(keys pairs, hash uint32) iter.Seq[uint32] {
	s.mu.Lock()
	for start := len(s.blocks) * blockKeys; start+blockKeys <= keys.len(); start += blockKeys {
		var block [blockWords]uint64
		for i := range blockKeys {
			word, bits := bitsOf(keys.value(start + i))
			block[word] |= bits
		}
		s.blocks = append(s.blocks, block)
	}
	blocks := s.blocks
	s.mu.Unlock()
	word, bits := bitsOf(hash)
	return func(yield func(uint32) bool) {
		for b := keys.len() / blockKeys; b >= 0; b-- {
			if b < len(blocks) && blocks[b][word]&bits != bits {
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

package index

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestASieveFindsWhatAScanDoesAsKeysGrow(t *testing.T) {
	var (
		s      sieve
		keys   pairs
		random = rand.New(rand.NewPCG(1, 2))
	)
	for at := range uint32(4*blockKeys + 3) {
		keys = appendPair(keys, random.Uint32N(1000)*0x9E3779B1, at)
		hash := keys.value(random.IntN(keys.len()))
		if got, want := slices.Collect(s.find(keys, hash)), slices.Collect(keys.find(hash)); len(want) == 0 || !slices.Equal(got, want) {
			t.Fatalf("among %d keys it finds %v, want %v", keys.len(), got, want)
		}
	}
}

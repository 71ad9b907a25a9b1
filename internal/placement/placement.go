// Package placement has the Java client's rules for who gets which queue. Every party must
// follow them exactly, or keys are reordered and queues go unread.
package placement

import "unicode/utf16"

// Hash is Java's hash of a string.
func Hash(text string) (hash int32) {
	for _, r := range text {
		if utf16.RuneLen(r) == 2 {
			high, low := utf16.EncodeRune(r)
			hash, r = 31*hash+high, low
		}
		hash = 31*hash + r
	}
	return hash
}

// OfKey returns the position of a key's queue among so many.
func OfKey(key string, queues int) int {
	at := int(Hash(key)) % max(queues, 1)
	return max(at, -at)
}

// Share returns a member's run of the sorted queues. The first members get one more, if they do
// not come out even.
func Share[Queue any](queues []Queue, member, members int) []Queue {
	start := func(member int) int { return member*(len(queues)/members) + min(member, len(queues)%members) }
	return queues[start(member):start(member+1)]
}

package bench

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"

	"github.com/apogee/apogee/internal/message"
)

const (
	tag          = "TagA"
	otherTag     = "TagB" // as long as tag
	matchOneIn   = 10     // in the Filtered load
	keyPrefix    = "order-"
	numberDigits = 16 // a message's number, in hex, ends both of its keys
	noiseBits    = 20
	mixedSizes   = 11 // a prime, so that each queue gets every size

	// With SQL, a message repeats its tag in a property.
	kindProperty, amountProperty = "kind", "amount"
	sqlExpression                = kindProperty + " = '" + tag + "' AND " + amountProperty + " BETWEEN 10 AND 500"
)

// content derives a message's keys, tag and body from its number.
type content struct {
	idPrefix  string // the first half of every unique key, which tells this run from others
	noise     []byte // each body is a stretch of it
	bodyBytes int

	half   bool                                // the messages are transactional
	due    func(number int) (unixMillis int64) // if set, the messages are timers
	tagRun int                                 // if set, so many messages in a row share a tag, and one run in matchOneIn has tag
	mixed  bool
	sql    bool
	own    []message.Properties // the user's properties, one in each
}

func (c *content) addProperties(count int) {
	for i := range count {
		c.own = append(c.own, message.Properties(nil).Append(fmt.Sprint("attribute-", i), fmt.Sprintf("value-%016d", i)))
	}
}

func (c *content) hasOwn(all message.Properties) bool {
	for _, p := range c.own {
		if !bytes.Contains(all, p[:len(p)-1]) { // RocketMQ may drop the last separator
			return false
		}
	}
	return true
}

func (c *content) size(number int) int {
	if c.mixed {
		return max(1, c.bodyBytes>>(number%mixedSizes))
	}
	return c.bodyBytes
}

// period is a number of requests after which queues, tags and sizes all repeat.
func (c *content) period(queues, batch int) int {
	if c.mixed {
		return queues * mixedSizes
	}
	return max(queues, c.tagRun/batch*matchOneIn)
}

func (c *content) tag(number int) string {
	if c.tagRun > 0 && number/c.tagRun%matchOneIn != 0 {
		return otherTag
	}
	return tag
}

func newContent(bodyBytes int) *content {
	noise := make([]byte, 1<<noiseBits+bodyBytes)
	_, _ = rand.Read(noise) // never fails
	// The Java client's ids start with the producer's address.
	prefix := message.AppendHex(nil, append([]byte{127, 0, 0, 1}, noise[:4]...))
	return &content{idPrefix: string(prefix), noise: noise, bodyBytes: bodyBytes}
}

func (c *content) body(number int) []byte {
	const goldenRatio = 0x9E3779B97F4A7C15 // scatters neighbours, so their bodies do not overlap
	start := uint64(number) * goldenRatio >> (64 - noiseBits)
	return c.noise[start:][:c.size(number)]
}

// putNumber overwrites the start of dst with numberDigits of hex.
func putNumber(dst []byte, number uint64) {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], number)
	message.AppendHex(dst[:0], raw[:])
}

// identify returns the number in m's unique key, or -1 if this run makes no such key, and
// whether the rest of m is what goes with that number.
func (c *content) identify(m *message.Message) (number int, intact bool) {
	labels := m.Properties.Labels()
	digits, ours := cutPrefix(labels.UniqueID, c.idPrefix)
	if !ours || len(digits) != numberDigits {
		return -1, false
	}
	var raw [8]byte
	if _, err := hex.Decode(raw[:], digits); err != nil || binary.BigEndian.Uint64(raw[:]) >= maxCount {
		return -1, false
	}
	number = int(binary.BigEndian.Uint64(raw[:]))
	key, keyed := cutPrefix(labels.Keys, keyPrefix)
	return number, keyed && bytes.Equal(key, digits) && string(labels.Tag) == c.tag(number) &&
		bytes.Equal(m.Body, c.body(number)) && c.hasOwn(m.Properties)
}

func cutPrefix(b []byte, prefix string) (rest []byte, found bool) {
	if len(b) < len(prefix) || string(b[:len(prefix)]) != prefix {
		return nil, false
	}
	return b[len(prefix):], true
}

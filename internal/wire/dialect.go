package wire

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/apogee/apogee/internal/refusal"
)

// RocketMQ's bodies are in fastjson's dialect, which is JSON except that a map's keys may be
// bare numbers or whole objects:
//
//	{0:"10.0.0.1:10911"}     {{"brokerName":"b","queueId":0,"topic":"t"}:17}
//
// Both directions go through encoding/json, with such keys quoted on its side.

const (
	maxBodyDepth = 64
	// maxBodyItems bounds the items of all of a body's lists, since one of 2 bytes can decode to 100.
	maxBodyItems = 1 << 18
)

// A Queue names a queue as clients do. It may be the key of a map in a body.
type Queue struct {
	BrokerName string `json:"brokerName"`
	QueueID    int    `json:"queueId"`
	Topic      string `json:"topic"`
}

// A QueueKey is a Queue in the role of a map's key.
type QueueKey Queue

// objectKeyMark starts the text of a key that must go out as an object. Header fields can bring
// any bytes into a body, so the mark is a secret, which MarshalBody never lets out.
var (
	objectKeyMark        = rand.Text()
	encodedObjectKeyMark = []byte(`"` + objectKeyMark)
)

// MarshalText implements encoding.TextMarshaler.
func (k QueueKey) MarshalText() ([]byte, error) {
	text, err := json.Marshal(Queue(k))
	return append([]byte(objectKeyMark), text...), err
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *QueueKey) UnmarshalText(text []byte) error { return json.Unmarshal(text, (*Queue)(k)) }

// MarshalBody encodes v with no white space, which the Go client's route parser cannot bear.
// Numeric keys are quoted, as every client accepts; a QueueKey is bare, as Java 5.5 demands.
func MarshalBody(v any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, err
	}
	body := bytes.TrimSpace(out.Bytes())
	if !bytes.Contains(body, encodedObjectKeyMark) {
		return body, nil
	}
	bare := make([]byte, 0, len(body))
	for at := 0; at < len(body); {
		end := tokenEnd(body, at)
		if token := body[at:end]; bytes.HasPrefix(token, encodedObjectKeyMark) {
			var object string
			if err := json.Unmarshal(token, &object); err != nil {
				return nil, err
			}
			bare = append(bare, object[len(objectKeyMark):]...)
		} else {
			bare = append(bare, token...)
		}
		at = end
	}
	return bare, nil
}

// UnmarshalBody decodes a body into v, whose fields keep their values where the body is silent.
func UnmarshalBody(body []byte, v any) error {
	standard, err := quoteKeys(body)
	if err == nil {
		err = json.Unmarshal(standard, v)
	}
	if err != nil {
		return refusal.Invalid.Errorf("the body is not the JSON that this command takes: %.200s", err)
	}
	return nil
}

// quoteKeys turns the dialect into JSON. It leaves other faults for the JSON decoder to find.
func quoteKeys(body []byte) ([]byte, error) {
	var (
		out     = make([]byte, 0, len(body))
		open    []byte // the enclosing brackets
		wantKey bool
		items   int
	)
	for at := 0; at < len(body); {
		c, end := body[at], tokenEnd(body, at)
		if wantKey && (c == '{' || c == '-' || '0' <= c && c <= '9') {
			end = bareKeyEnd(body, at)
			out = append(appendEscaped(append(out, '"'), body[at:end]), '"')
			at, wantKey = end, false
			continue
		}
		switch c {
		case '{', '[':
			if open = append(open, c); len(open) > maxBodyDepth {
				return nil, fmt.Errorf("it nests deeper than %d", maxBodyDepth)
			}
		case '}', ']':
			open = open[:max(len(open)-1, 0)]
		case ',':
			if len(open) > 0 && open[len(open)-1] == '[' {
				if items++; items >= maxBodyItems {
					return nil, fmt.Errorf("its lists have more than %d items; split the request", maxBodyItems)
				}
			}
		}
		if c > ' ' {
			wantKey = (c == '{' || c == ',') && len(open) > 0 && open[len(open)-1] == '{'
		}
		out, at = append(out, body[at:end]...), end
	}
	return out, nil
}

// tokenEnd returns the end of the string that starts at b[at], or of any other single byte.
func tokenEnd(b []byte, at int) int {
	if b[at] != '"' {
		return at + 1
	}
	for at = plainEnd(b, at+1); at < len(b) && b[at] == '\\'; {
		at = plainEnd(b, at+2)
	}
	return min(at+1, len(b))
}

// bareKeyEnd returns the end of the number or object that starts at b[at].
func bareKeyEnd(b []byte, at int) int {
	for depth := 0; at < len(b); at = tokenEnd(b, at) {
		switch c := b[at]; {
		case c == '{':
			depth++
		case c == '}':
			depth--
		case depth <= 0 && (c == ':' || c <= ' '):
			return at
		}
	}
	return at
}

// A LooseInt is a number that clients write bare or quoted.
type LooseInt int64

// UnmarshalJSON implements json.Unmarshaler.
func (n *LooseInt) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	parsed, err := strconv.ParseInt(string(bytes.Trim(text, `"`)), 10, 64)
	*n = LooseInt(parsed)
	return err
}

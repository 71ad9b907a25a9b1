package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/apogee/apogee/client"
)

// A messageLine is a message as a line of JSON, for both apogee produce and apogee consume.
type messageLine struct {
	// These say where it was, and are ignored in a message to send.
	ID       string    `json:"id,omitempty"`
	Topic    string    `json:"topic,omitempty"`
	Broker   string    `json:"broker,omitempty"`
	Queue    int       `json:"queue"`
	Offset   int64     `json:"offset"`
	Attempt  int       `json:"attempt,omitempty"`
	StoredAt time.Time `json:"storedAt,omitzero"`

	Tag        string            `json:"tag,omitempty"`
	Keys       []string          `json:"keys,omitempty"`
	OrderKey   string            `json:"orderKey,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	Delay      string            `json:"delay,omitempty"`
	DeliverAt  time.Time         `json:"deliverAt,omitzero"`
	DelayLevel int               `json:"delayLevel,omitempty"`
	Body       anyText           `json:"body,omitempty"`
	BodyBase64 []byte            `json:"bodyBase64,omitempty"`
}

// anyText is a string's text, or any other JSON as it is written.
type anyText string

func (t *anyText) UnmarshalJSON(text []byte) error {
	if text[0] == '"' || text[0] == 'n' {
		return json.Unmarshal(text, (*string)(t))
	}
	*t = anyText(text)
	return nil
}

// textOf follows a byte order mark, and otherwise leaves the bytes as they are.
func textOf(source io.Reader) (io.Reader, error) {
	text := bufio.NewReader(source)
	// The decoder waits for three bytes, which would hold back a short first line from a pipe.
	if first, err := text.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	} else if err != nil || first[0] != 0xEF && first[0] < 0xFE {
		return text, nil
	}
	return transform.NewReader(text, unicode.BOMOverride(transform.Nop)), nil
}

func parseMessage(text []byte, m client.Message) (_ client.Message, err error) {
	var line messageLine
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&line); err != nil {
		return m, fmt.Errorf(`%w; write an object such as {"body":"text","tag":"paid"}, or leave out --json-lines to send the line as it is`, err)
	} else if len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		return m, errors.New("there is more after the object; give each a line of its own")
	} else if !utf8.Valid(text) { // it would be replaced without a word
		return m, errors.New(`the line is not UTF-8; convert the file, or use "bodyBase64"`)
	} else if (line.Body == "") == (len(line.BodyBase64) == 0) {
		return m, errors.New(`give either "body" or "bodyBase64"`)
	}
	if m.Body = line.BodyBase64; line.Body != "" {
		m.Body = []byte(line.Body)
	}
	if m.Tag, m.OrderKey = cmp.Or(line.Tag, m.Tag), cmp.Or(line.OrderKey, m.OrderKey); line.Keys != nil {
		m.Keys = line.Keys
	}
	if line.Properties != nil {
		m.Properties = maps.Clone(m.Properties)
		maps.Copy(m.Properties, line.Properties)
	}
	if line.Delay != "" || !line.DeliverAt.IsZero() || line.DelayLevel != 0 {
		m.DeliverAt, m.DelayLevel = line.DeliverAt, line.DelayLevel
		if m.Delay, err = time.ParseDuration(cmp.Or(line.Delay, "0")); err != nil {
			return m, fmt.Errorf(`"delay" is %q; write it with a unit, such as "90s"`, line.Delay)
		}
	}
	return m, nil
}

func printMessage(out io.Writer, d *client.Delivery, asJSON bool) error {
	if !asJSON {
		_, err := fmt.Fprintf(out, "%s\n", d.Body)
		return err
	}
	line := messageLine{
		ID: d.ID(), Topic: d.Topic, Broker: d.Queue.Broker, Queue: d.Queue.ID, Offset: d.Offset, Attempt: d.Attempt, StoredAt: d.StoredAt(),
		Tag: d.Tag(), Keys: d.Keys(), OrderKey: d.OrderKey(), Properties: d.Properties(),
	}
	if line.BodyBase64 = d.Body; utf8.Valid(d.Body) {
		line.Body, line.BodyBase64 = anyText(d.Body), nil
	}
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(&line)
}

package bench

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // RocketMQ's clients sign with it
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"hash"
	"slices"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// Access is how a run gets into its server. The zero value suits an open one.
type Access struct {
	TLS   *tls.Config
	User  wire.Credentials // of producers and consumers
	Admin wire.Credentials // for creating, inspecting and removing topics
}

// Enrol has the administrator create the user, with only Pub and Sub on what runs use.
func Enrol(ctx context.Context, nameServer string, a Access, timeout time.Duration) error {
	t, err := findBroker(ctx, nameServer, "", a, timeout)
	if err != nil {
		return err
	}
	return t.session(ctx, t.broker, func(c *conn) error {
		name, subject := a.User.AccessKey, "User:"+a.User.AccessKey
		user := fmt.Appendf(nil, `{"username":%s,"password":%s,"userType":"Normal"}`, quote(name), quote(a.User.SecretKey))
		if _, err := c.call(wire.CreateUser, user, "username", name); err != nil {
			return err
		}
		_, err := c.call(wire.CreateACL, fmt.Appendf(nil, `{"subject":%s,"policies":[{"entries":[`+
			`{"resource":"Topic:bench-*","actions":["Pub","Sub"],"decision":"Allow"},`+
			`{"resource":"Group:bench-*","actions":["Sub"],"decision":"Allow"}]}]}`, quote(subject)), "subject", subject)
		return err
	})
}

var signatureBlank = strings.Repeat("^", base64.StdEncoding.EncodedLen(sha1.Size))

// withCredentials adds them to a frame that so far ends with its JSON header, leaving the signature
// blank. It also returns the text that is signed before the body.
func withCredentials(frame []byte, accessKey string) (_, text []byte) {
	const fields = `"extFields":{`
	frame = bytes.Replace(frame, []byte(fields), fmt.Appendf(nil, fields+`"AccessKey":%s,`, quote(accessKey)), 1)
	readable := bytes.Replace(frame, []byte(opaqueBlank), []byte("0"), 1)
	putLengths(readable, 0)
	var command wire.Command
	if err := command.Decode(readable); err != nil {
		panic(err) // this package wrote it
	}
	slices.SortFunc(command.Fields, func(a, b wire.Field) int { return bytes.Compare(a.Name, b.Name) })
	for _, f := range command.Fields {
		text = append(text, f.Value...)
	}
	return bytes.Replace(frame, []byte(fields), []byte(fields+`"Signature":"`+signatureBlank+`",`), 1), text
}

// A signer is one connection's. Unlike [wire.Credentials.Sign] it allocates and sorts nothing, so a
// send costs the generator little more than its hash.
type signer struct {
	mac  hash.Hash
	text []byte
}

// newSigner returns nil for no credentials.
func newSigner(c wire.Credentials) *signer {
	if c.AccessKey == "" {
		return nil
	}
	return &signer{mac: hmac.New(sha1.New, []byte(c.SecretKey))}
}

// sign overwrites the start of blank with the signature of s.text and the body.
func (s *signer) sign(blank, body []byte) {
	s.mac.Reset()
	s.mac.Write(s.text)
	s.mac.Write(body)
	s.text = s.mac.Sum(s.text[:0])
	base64.StdEncoding.Encode(blank, s.text)
}

// signLast signs what is queued from start on, which is one frame with a JSON header and no body.
func (c *conn) signLast(start int) {
	if c.signer == nil {
		return
	}
	var frame []byte
	frame, c.signer.text = withCredentials(c.out[start:], c.credentials.AccessKey)
	putLengths(frame, 0)
	c.signer.sign(frame[bytes.Index(frame, []byte(signatureBlank)):], nil)
	c.out = append(c.out[:start], frame...)
}

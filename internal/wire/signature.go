package wire

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // RocketMQ's clients sign with it
	"encoding/base64"
	"hash"
	"slices"
)

// The fields that credentials add to a request.
const (
	FieldAccessKey = "AccessKey"
	fieldToken     = "SecurityToken"
	fieldSignature = "Signature"
	// Java clients up to this version send one field unsigned.
	lastUnsignedVersion, unsignedField = 399, "_UNIQUE_KEY_QUERY"
)

// A Signer has one secret key. A signature covers the fields' values in the order of their names,
// and then the body. One goroutine at a time uses it.
type Signer struct {
	mac    hash.Hash
	fields []Field
	text   []byte
}

// NewSigner returns one.
func NewSigner(secretKey string) *Signer { return &Signer{mac: hmac.New(sha1.New, []byte(secretKey))} }

// sign returns text that is valid until the next call.
func (s *Signer) sign(fields []Field, body []byte, except string) []byte {
	s.fields, s.text = append(s.fields[:0], fields...), s.text[:0]
	slices.SortStableFunc(s.fields, func(a, b Field) int { return bytes.Compare(a.Name, b.Name) })
	for _, f := range s.fields {
		if string(f.Name) != fieldSignature && (except == "" || string(f.Name) != except) {
			s.text = append(s.text, f.Value...)
		}
	}
	clear(s.fields) // they borrow from a frame
	s.mac.Reset()
	s.mac.Write(s.text)
	s.mac.Write(body)
	if cap(s.text) > quietBufferBytes {
		s.text = nil
	}
	s.text = s.mac.Sum(s.text[:0])
	s.text = base64.StdEncoding.AppendEncode(s.text, s.text)
	return s.text[sha1.Size:]
}

// Verify reports whether a request has been signed with the key.
func (s *Signer) Verify(c *Command) bool {
	except := ""
	if c.Language == Go { // the stock client leaves it unsigned
		except = fieldToken
	} else if c.Version <= lastUnsignedVersion {
		except = unsignedField
	}
	claimed := c.Field(fieldSignature)
	return hmac.Equal(claimed, s.sign(c.Fields, c.Body, "")) || except != "" && hmac.Equal(claimed, s.sign(c.Fields, c.Body, except))
}

// Credentials are what a client signs with. The zero value signs nothing.
type Credentials struct{ AccessKey, SecretKey, SecurityToken string }

// Sign returns a request's fields, which are names and values in turn, with the credentials.
func (c Credentials) Sign(pairs []string, body []byte) []string {
	if c.AccessKey == "" {
		return pairs
	}
	pairs = slices.Concat(pairs, []string{FieldAccessKey, c.AccessKey, fieldToken, c.SecurityToken})
	fields := make([]Field, len(pairs)/2)
	for i := range fields {
		fields[i] = Field{Name: []byte(pairs[2*i]), Value: []byte(pairs[2*i+1])}
	}
	return append(pairs, fieldSignature, string(NewSigner(c.SecretKey).sign(fields, body, "")))
}

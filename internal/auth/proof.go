package auth

import (
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // RocketMQ's SDKs sign with it
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/refusal"
)

func mac(h func() hash.Hash, key, text string) []byte {
	m := hmac.New(h, []byte(key))
	m.Write([]byte(text))
	return m.Sum(nil)
}

// Password is the proof of a caller that has sent it.
func Password(sent string) Proof {
	return func(password string) bool {
		return hmac.Equal(mac(sha256.New, "", sent), mac(sha256.New, "", password))
	}
}

// RocketMQ 5's SDKs sign only a date, and Apogee's commands do the same over HTTP.
const (
	DateHeader = "x-mq-date-time"
	// Scheme begins their Authorization header.
	Scheme     = "MQv2-HMAC-SHA1 "
	dateLayout = "20060102T150405Z"
	// maxSkew is how long such a signature can be replayed. Most SDKs write local time as if it were UTC.
	maxSkew = 15 * time.Hour
)

// SignDate returns the values of the headers DateHeader and Authorization.
func SignDate(name, password string, now time.Time) (date, authorization string) {
	date = now.UTC().Format(dateLayout)
	return date, Scheme + "Credential=" + name + ", SignedHeaders=" + DateHeader + ", Signature=" + hex.EncodeToString(mac(sha1.New, password, date))
}

// AdmitDate is Admit for those headers. It also returns the name that they claim. last is the caller
// of the connection's last request, if that is known and was admitted.
func (g *Guard) AdmitDate(date, authorization string, from netip.Addr, last *Caller) (_ *Caller, name string, _ error) {
	var signature []byte
	for part := range strings.SplitSeq(strings.TrimPrefix(authorization, Scheme), ",") {
		switch key, value, _ := strings.Cut(strings.TrimSpace(part), "="); key {
		case "Credential":
			name, _, _ = strings.Cut(value, "/")
		case "Signature":
			signature, _ = hex.DecodeString(value) // a part of one is wrong too
		}
	}
	c, err := g.admit(name, from, func(password string) bool { return hmac.Equal(signature, mac(sha1.New, password, date)) }, last)
	if err != nil {
		return nil, name, err
	}
	at, err := time.Parse(dateLayout, date)
	if err != nil {
		at, _ = time.Parse(time.RFC3339, date) // the zero time is far off too
	}
	if time.Since(at).Abs() > maxSkew {
		return nil, name, refusal.Unauthenticated.Errorf("the request is dated %.40q, which is over %s from this server's time; set the client's clock", date, maxSkew)
	}
	return c, name, nil
}

// SessionLife is how long a login to the console lasts.
const SessionLife = 12 * time.Hour

// A session is "name:expiry:signature" in base64. Any node can check it, and a new password ends it.
func signSession(password, claim string) string {
	return claim + ":" + hex.EncodeToString(mac(sha256.New, password, "Apogee session "+claim))
}

// NewSession returns a token that stands for a user's password.
func (c *Caller) NewSession() string {
	claim := c.Name() + ":" + strconv.FormatInt(time.Now().Add(SessionLife).Unix(), 10)
	return base64.RawURLEncoding.EncodeToString([]byte(signSession(c.account.page.Load().Password, claim)))
}

// AdmitSession is Admit for such a token.
func (g *Guard) AdmitSession(token string, from netip.Addr) (_ *Caller, name string, _ error) {
	text, _ := base64.RawURLEncoding.DecodeString(token) // a part of one is wrong too
	name, rest, _ := strings.Cut(string(text), ":")
	expiry, _, _ := strings.Cut(rest, ":")
	if until, _ := strconv.ParseInt(expiry, 10, 64); time.Now().Unix() >= until {
		return nil, name, refusal.Unauthenticated.Errorf("the session has ended; log in again")
	}
	c, err := g.Admit(name, from, func(password string) bool { return hmac.Equal(text, []byte(signSession(password, name+":"+expiry))) })
	return c, name, err
}

package wire

import "testing"

func TestEachClientsSignature(t *testing.T) {
	// These are from: printf TEXT | openssl dgst -sha1 -hmac secret -binary | base64
	const (
		whole   = "FCHoJULZwMNSVuaFBc3ARB31Jbo=" // shoptokentrueordersbody
		noToken = "8L8dkla1+K7ULc2S2aYBd7qaHYU=" // shoptrueordersbody
		noQuery = "p65f2sObSnt7Jx7jRB92E88BbMQ=" // shoptokenordersbody
	)
	java, oldJava, golang := Header{Language: Java, Version: 400}, Header{Language: Java, Version: 399}, Header{Language: Go, Version: 317}
	signer := NewSigner("secret")
	for i, c := range []struct {
		Header
		signature, body string
		good            bool
	}{
		{java, whole, "body", true}, {oldJava, whole, "body", true}, {golang, whole, "body", true},
		{java, noToken, "body", false}, {oldJava, noToken, "body", false}, {golang, noToken, "body", true},
		{java, noQuery, "body", false}, {oldJava, noQuery, "body", true}, {golang, noQuery, "body", false},
		{java, whole, "other", false}, {golang, "", "body", false},
	} {
		request := &Command{Header: c.Header, Body: []byte(c.body)}
		for _, f := range [][2]string{{"topic", "orders"}, {"Signature", c.signature}, {"_UNIQUE_KEY_QUERY", "true"}, {"SecurityToken", "token"}, {"AccessKey", "shop"}} {
			request.Fields = append(request.Fields, Field{Name: []byte(f[0]), Value: []byte(f[1])})
		}
		if signer.Verify(request) != c.good {
			t.Errorf("case %d: want %t", i, c.good)
		}
	}
	if pairs := (Credentials{"shop", "secret", "token"}).Sign([]string{"topic", "orders"}, []byte("body")); pairs[len(pairs)-1] != noQuery {
		t.Errorf("signed as %q", pairs)
	}
}

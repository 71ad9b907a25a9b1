package secure

import (
	"context"
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
)

// Every node derives one key from the cluster's secret, and trusts only a peer that has that key.
const (
	nodeProtocol = "apogee-node"
	// MinSecretBytes and the rounds make it slow to guess the secret from the public key, which anybody can see.
	MinSecretBytes = 16
	keyRounds      = 100_000
)

var errOtherSecret = errors.New("the other end has not proved that it has this cluster's secret")

// keyOf returns a key that no other node has, if there is no secret.
func keyOf(secret string) (ed25519.PublicKey, ed25519.PrivateKey, error) {
	if secret == "" {
		return ed25519.GenerateKey(nil)
	}
	seed, err := pbkdf2.Key(sha256.New, secret, []byte(nodeProtocol), keyRounds, ed25519.SeedSize)
	if err != nil {
		return nil, nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	public, _ := key.Public().(ed25519.PublicKey)
	return public, key, nil
}

func nodeConfig(secret, also string) (*tls.Config, error) {
	public, key, err := keyOf(secret)
	other := public
	if err == nil && also != "" {
		other, _, err = keyOf(also)
	}
	if err != nil {
		return nil, err
	}
	certificate, err := selfSigned(key)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{nodeProtocol}, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAnyClientCert,
		InsecureSkipVerify: true, //nolint:gosec // the key is compared instead
		VerifyConnection: func(s tls.ConnectionState) error {
			if len(s.PeerCertificates) == 0 || !public.Equal(s.PeerCertificates[0].PublicKey) && !other.Equal(s.PeerCertificates[0].PublicKey) {
				return errOtherSecret
			}
			return nil
		},
	}, err
}

// AsNode makes a connection that has just been dialled one between nodes, or closes it.
func (p *Ports) AsNode(ctx context.Context, conn net.Conn) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	config, err := p.node()
	under := &batched{Conn: conn}
	client := tls.Client(under, config)
	if err == nil {
		err = client.HandshakeContext(ctx)
	}
	if err != nil {
		_ = conn.Close()
		cure := "check that it is running, and that it is a node of Apogee"
		if errors.Is(err, errOtherSecret) {
			cure = "every node needs the same APOGEE_CLUSTER_SECRET"
		}
		return nil, &HandshakeError{fmt.Errorf("%s: %w; %s", conn.RemoteAddr(), err, cure)}
	}
	return &Conn{Conn: client, under: under}, nil
}

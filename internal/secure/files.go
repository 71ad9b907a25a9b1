package secure

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// reloadInterval is how long the files are used before a handshake reads them again.
	reloadInterval  = time.Second
	certificateLife = 10 * 365 * 24 * time.Hour
)

// files are what clients' handshakes use.
type files struct {
	Options

	mu           sync.Mutex
	certificates []tls.Certificate
	authorities  *x509.CertPool
	read         time.Time
	failing      bool
}

// load changes nothing if it fails.
func (f *files) load() error {
	certificates, authorities := f.certificates, f.authorities
	if f.read = time.Now(); f.CertFile != "" || f.KeyFile != "" {
		pair, err := tls.LoadX509KeyPair(f.CertFile, f.KeyFile)
		if certificates = []tls.Certificate{pair}; err != nil {
			return fmt.Errorf("--tls-cert and --tls-key must name a certificate and its key, as PEM files: %w", err)
		}
	}
	if f.ClientCAFile != "" {
		text, err := os.ReadFile(f.ClientCAFile)
		if authorities = x509.NewCertPool(); err != nil {
			return fmt.Errorf("--tls-client-ca: %w", err)
		} else if !authorities.AppendCertsFromPEM(text) {
			return fmt.Errorf("--tls-client-ca: %s has no certificate; name a PEM file", f.ClientCAFile)
		}
	}
	f.certificates, f.authorities = certificates, authorities
	return nil
}

func (f *files) config(protocols []string) (*tls.Config, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.read) >= reloadInterval {
		err := f.load()
		if err != nil && !f.failing {
			f.Log.Warn("the files for TLS cannot be read again, so the ones before stay in use", "error", err)
		}
		f.failing = err != nil
	}
	if f.certificates == nil {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return nil, err
		}
		own, err := selfSigned(key)
		if err != nil {
			return nil, err
		}
		f.certificates = []tls.Certificate{own}
	}
	// A resumed session would outlive the withdrawal of its authority.
	config := &tls.Config{Certificates: f.certificates, NextProtos: protocols, ClientCAs: f.authorities, SessionTicketsDisabled: true}
	if f.authorities != nil {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return config, nil
}

// selfSigned suits the stock clients that verify nothing.
func selfSigned(key crypto.Signer) (tls.Certificate, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Apogee"}, DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(certificateLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

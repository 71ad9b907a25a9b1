//go:build linux

package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

func (s *Server) certificateFile() string { return filepath.Join(s.Dir, "certificate.pem") }
func (s *Server) keyFile() string         { return filepath.Join(s.Dir, "key.pem") }

// secure makes the passwords and the certificate that the server's shape needs.
func (s *Server) secure(shape Shape) error {
	if shape.Credentials {
		s.Access.Admin = wire.Credentials{AccessKey: "admin", SecretKey: rand.Text()}
		s.Access.User = wire.Credentials{AccessKey: "bench", SecretKey: rand.Text()}
	}
	if !shape.TLS {
		return nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "bench"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	certificate, badCertificate := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, badKey := x509.MarshalPKCS8PrivateKey(key)
	public := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	s.Access.TLS = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	s.Access.TLS.RootCAs.AppendCertsFromPEM(public)
	return errors.Join(badCertificate, badKey, os.MkdirAll(s.Dir, 0o750), os.WriteFile(s.certificateFile(), public, 0o600),
		os.WriteFile(s.keyFile(), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
}

// aclSettings turn on RocketMQ's ACL 2.0.
func (s *Server) aclSettings() []string {
	const auth = "org.apache.rocketmq.auth."
	return []string{
		"authenticationEnabled=true", "authenticationMetadataProvider=" + auth + "authentication.provider.LocalAuthenticationMetadataProvider",
		"authorizationEnabled=true", "authorizationMetadataProvider=" + auth + "authorization.provider.LocalAuthorizationMetadataProvider",
		fmt.Sprintf(`initAuthenticationUser={"username":%q,"password":%q}`, s.Access.Admin.AccessKey, s.Access.Admin.SecretKey),
	}
}

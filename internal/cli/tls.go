package cli

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// tlsVariable differs from a server's variable for the flag of that name, since one shell may run both.
func tlsVariable(flag string) string {
	return "APOGEE_CLIENT_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func tlsFlags(f *pflag.FlagSet) {
	f.Bool("tls", false, "connect with TLS, which the other --tls flags imply (default: APOGEE_CLIENT_TLS, and likewise for those)")
	f.String("tls-ca", "", "PEM file with the authorities of servers' certificates (default: the system's)")
	f.String("tls-cert", "", "PEM file with a certificate to show to servers")
	f.String("tls-key", "", "PEM file with that certificate's key")
	f.Bool("tls-skip-verify", false, "accept any server's certificate, such as one that Apogee signed itself")
}

// tlsOf returns nil for cleartext.
func tlsOf(f *pflag.FlagSet) (_ *tls.Config, err error) {
	text := func(flag string) string {
		if value := strings.TrimSpace(os.Getenv(tlsVariable(flag))); value != "" && !f.Changed(flag) {
			return value
		}
		return f.Lookup(flag).Value.String()
	}
	isOn := func(flag string) bool {
		on, notBool := strconv.ParseBool(strings.ToLower(text(flag)))
		if notBool != nil {
			err = fmt.Errorf("%s is %q; it must be true or false", tlsVariable(flag), text(flag))
		}
		return on
	}
	on, unverified, ca, cert, key := isOn("tls"), isOn("tls-skip-verify"), text("tls-ca"), text("tls-cert"), text("tls-key")
	switch {
	case err != nil || !on && (f.Changed("tls") || !unverified && ca+cert+key == ""):
		return nil, err
	case unverified && ca != "":
		return nil, errors.New("--tls-skip-verify would leave --tls-ca unused; give only one, as a flag or a variable")
	case (cert == "") != (key == ""):
		return nil, errors.New("give both --tls-cert and --tls-key, or neither")
	}
	config := &tls.Config{InsecureSkipVerify: unverified}
	if ca != "" {
		authorities, err := os.ReadFile(ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		} else if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("--tls-ca: %s has no certificate; give a PEM file", ca)
		}
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// withTLSCure goes by the text, which is all that some layers pass on.
func withTLSCure(err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, "tls: failed to verify certificate"):
		return fmt.Errorf("%w; name its authority with --tls-ca, or accept any with --tls-skip-verify", err)
	case strings.Contains(text, "tls: certificate required"):
		return fmt.Errorf("%w; give --tls-cert and --tls-key", err)
	case strings.Contains(text, "this server requires TLS"):
		return fmt.Errorf("%w (add --tls)", err)
	}
	return err
}

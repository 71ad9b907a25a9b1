package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/secure"
)

// HowToClose completes a message that says why a server must not be open.
const HowToClose = "set APOGEE_ADMIN_PASSWORD, and on every node of a cluster one APOGEE_CLUSTER_SECRET, to let in only users; " +
	"or add --insecure (insecure=true in a config file) if that network is trusted"

// Closed reports whether only users are let in.
func (c *Config) Closed() bool { return c.AdminPassword != "" || c.ClusterSecret != "" }

// resolveSecurity shows no secret in its errors.
func (c *Config) resolveSecurity(r *resolved) (err error) {
	mode := strings.ToLower(c.TLS)
	if mode != "optional" && mode != "required" {
		return fmt.Errorf("--tls is %q; use optional or required", c.TLS)
	}
	r.ports, err = secure.Open(secure.Options{
		CertFile: c.TLSCert, KeyFile: c.TLSKey, ClientCAFile: c.TLSClientCA, Required: mode == "required",
		Secret: c.ClusterSecret, SecretAlso: c.ClusterSecretAlso, Log: c.Log,
	})
	hasOthers, secrets := c.Role != Serve || len(c.Peers) > 0, []string{c.ClusterSecret, c.ClusterSecretAlso}
	switch {
	case err != nil:
		return err
	case c.Closed() && c.Insecure:
		return errors.New("--insecure lets anyone in, and a password or a cluster's secret lets in only users; remove one or the other")
	case hasOthers && c.ClusterSecret == "" && (c.Closed() || r.ports.Required()):
		return errors.New("nodes need a secret to know each other by; give them all the same APOGEE_CLUSTER_SECRET, such as one from: openssl rand -base64 24")
	case c.ClusterSecretAlso != "" && c.ClusterSecret == "":
		return errors.New("APOGEE_CLUSTER_SECRET_ALSO is only for changing the secret; set APOGEE_CLUSTER_SECRET too")
	case slices.ContainsFunc(secrets, func(s string) bool { return s != "" && len(s) < secure.MinSecretBytes }):
		return fmt.Errorf("the cluster's secret must have at least %d bytes; make one with: openssl rand -base64 24", secure.MinSecretBytes)
	case c.AdminPassword != "" && slices.Contains(secrets, c.AdminPassword):
		return errors.New("the administrator's password is the cluster's secret, which must never leave the nodes; choose another")
	case c.AdminPassword != "" && auth.CheckPassword(c.AdminPassword) != nil:
		return fmt.Errorf("APOGEE_ADMIN_PASSWORD: %w", auth.CheckPassword(c.AdminPassword))
	case !r.listenIP.IsLoopback() && !c.Insecure && !c.Closed():
		return fmt.Errorf("--host %s would let anyone who can reach it read, send and delete; %s", c.Host, HowToClose)
	case c.Closed():
		r.guard = auth.NewGuard(c.Cluster, c.AdminPassword, c.Log)
		r.guard.Informed.Store(!hasOthers)
	}
	return nil
}

// checkNotLeftOpen keeps a forgotten variable from opening data that has been closed.
func (c *Config) checkNotLeftOpen(users *auth.Book) error {
	if !c.Closed() && !c.Insecure && slices.ContainsFunc(users.Records(), func(r auth.Record) bool { return r.Exists() }) {
		return fmt.Errorf("%s has users, and this server would let anyone in; %s", c.DataDir, HowToClose)
	}
	return nil
}

// makePrivate closes the directories that have passwords, which a copy or a restore may have left open
// to other accounts. The one around them is the operator's, and may have other uses.
func (c *Config) makePrivate(dir string) {
	if !c.Closed() || c.FS != vfs.Default {
		return
	}
	for _, name := range []string{"log", "state"} {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 == 0 {
			continue
		} else if err := os.Chmod(path, info.Mode()&^0o077); err != nil {
			c.Log.Warn("other accounts may be able to read users' passwords; give the directory to this account, with mode 700", "error", err)
		}
	}
}

// asNode has a dialer prove to each server that it is a node of the cluster, and demand the same.
func (c *Config) asNode(ports *secure.Ports, dial remote.Dialer) remote.Dialer {
	if !c.Closed() && !ports.Required() {
		return dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil || c.ForeignNameServers && slices.Contains(c.NameServers, address) {
			return conn, err
		}
		return ports.AsNode(ctx, conn)
	}
}

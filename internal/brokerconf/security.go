package brokerconf

import (
	"strings"

	"github.com/apogee/apogee/internal/server"
)

// IsSecret reports whether a key, or a line that has one, may hold what no error should show.
func IsSecret(text string) bool {
	text = strings.ToLower(text)
	return strings.Contains(text, "password") || strings.Contains(text, "secret")
}

const clientAuth = "tls.server.need.client.auth"

// applyTLS only ever tightens, so no flag or variable gives less than the file asks for.
func (s situation) applyTLS() {
	if _, mode, _ := s.file.other("tls.server.mode"); strings.EqualFold(mode, "enforcing") {
		s.TLS = "required"
	}
	if _, need, _ := s.file.other(clientAuth); strings.EqualFold(need, "require") && s.TLSClientCA == "" {
		_, s.TLSClientCA, _ = s.file.other("tls.server.trustCertPath")
	}
}

// appliesTLS tells the keys that applyTLS has acted on from those that are not needed.
func appliesTLS(e entry, c *server.Config) bool {
	switch loose(e.key) {
	case loose("tls.server.mode"):
		return c.TLS == "required"
	case loose(clientAuth), loose("tls.server.trustCertPath"), loose("tls.server.authClient"):
		return c.TLSClientCA != ""
	}
	return false
}

func accessControl(value string, s situation) verdict {
	if s.Closed() {
		return when(true, warn("Apogee has its own users, and reads none of RocketMQ's; bring them over with `apogee user import` or mqadmin"))(value, s)
	}
	return when(true, refuse("this server would let anyone in; set APOGEE_ADMIN_PASSWORD and, on every node, one APOGEE_CLUSTER_SECRET, "+
		"with no --insecure, and then run `apogee user import plain_acl.yml`"))(value, s)
}

// tlsBetweenNodes judges the keys for a server's own connections.
func tlsBetweenNodes(value string, s situation) verdict {
	var v verdict
	if s.ForeignNameServers {
		v = refuse("Apogee reaches RocketMQ's name servers in cleartext; use Apogee's, or remove the key to accept that")
	} else if s.ClusterSecret == "" {
		v = refuse("nodes use TLS between them once they have a secret; give them all the same APOGEE_CLUSTER_SECRET")
	}
	return when(true, v)(value, s)
}

func clientCertificates(value string, s situation) verdict {
	switch {
	case strings.EqualFold(value, "none"):
		return verdict{}
	case !strings.EqualFold(value, "require"):
		return refuse("Apogee asks every client for a certificate, or none; write require or none")
	case s.TLSClientCA == "":
		return refuse("nothing says who signs clients' certificates; set tls.server.trustCertPath")
	}
	return verdict{}
}

func verifiesClients(value string, s situation) verdict {
	var v verdict
	if s.TLSClientCA == "" {
		v = refuse("no client would be asked for a certificate; set %s=require and tls.server.trustCertPath", clientAuth)
	}
	return when(true, v)(value, s)
}

func clientAuthorities(path string, s situation) verdict {
	if path != "" && s.TLSClientCA == "" {
		return warn("it has no effect without %s=require", clientAuth)
	}
	return verdict{}
}

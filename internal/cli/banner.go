package cli

import (
	"fmt"
	"strings"

	"github.com/apogee/apogee/internal/server"
)

// banner says what has started, and where.
func banner(c server.Config, at server.Addresses) string {
	var b strings.Builder
	row := func(name, format string, args ...any) {
		fmt.Fprintf(&b, "  %-12s "+format+"\n", append([]any{name}, args...)...)
	}
	if len(c.Peers) > 0 || c.BrokerRole == server.Slave {
		b.WriteString("Apogee has started. /healthz answers 200 once clients can be served.\n")
	} else {
		b.WriteString("Apogee is ready.\n")
	}
	switch c.Role {
	case server.Serve:
		row("name server", "%s   <- give this address to RocketMQ clients", at.Namesrv)
		row("broker", "%s", at.Broker)
	case server.NameServer:
		row("name server", "%s   <- give this address to brokers and RocketMQ clients", at.Namesrv)
	case server.Broker:
		row("name servers", "%s   <- give these to RocketMQ clients", strings.Join(c.NameServers, ";"))
		place := c.BrokerName
		if len(c.Peers) == 0 {
			place = fmt.Sprintf("%s, %s, id %d", c.BrokerName, c.BrokerRole, c.BrokerID)
		}
		row("broker", "%s (%s)", at.Broker, place)
	}
	if len(c.Peers) > 0 {
		row("peers", "%s", strings.Join(c.Peers, ","))
	}
	if c.Role != server.NameServer {
		row("gRPC", "%s   <- give this address to RocketMQ 5's SDKs", at.GRPC)
	}
	over := ""
	if c.TLSClientCA != "" {
		over = ", over TLS with a client certificate"
	} else if strings.EqualFold(c.TLS, "required") {
		over = ", over TLS"
	}
	if c.Closed() {
		row("access", "users only%s   <- see apogee user --help", over)
	} else if over != "" {
		row("access", "anyone%s", over)
	}
	scheme := "http"
	if over != "" {
		scheme = "https"
	}
	row("console", "%s://%s   <- also /healthz and /metrics", scheme, at.HTTP)
	if c.Role != server.NameServer {
		row("data", "%s (flush %s)", c.DataDir, c.Flush)
	}
	return b.String()
}

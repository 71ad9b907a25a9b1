package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/apogee/apogee/internal/address"
	"github.com/apogee/apogee/internal/server"
)

// addServerFlags binds the flags that apply to c.Role to c, whose values are their defaults.
func addServerFlags(f *pflag.FlagSet, c *server.Config) {
	f.SortFlags = false
	f.StringP(configFlag, "c", "", "file of key = value lines")
	f.StringVar(&c.Host, "host", c.Host, "address to listen on; beyond loopback it needs credentials or --insecure")
	f.BoolVar(&c.Insecure, "insecure", false, "let anyone who can reach --host use the server")
	f.StringVar(&c.AdminPassword, "admin-password", "", "let in only users, the first being admin with this password; best given as APOGEE_ADMIN_PASSWORD")
	f.StringVar(&c.ClusterSecret, "cluster-secret", "", "let in only users, and nodes that have this secret; best given as APOGEE_CLUSTER_SECRET")
	f.StringVar(&c.ClusterSecretAlso, "cluster-secret-also", "", "while the secret is changed, also let in nodes that have this one; best given as APOGEE_CLUSTER_SECRET_ALSO")
	f.StringVar(&c.TLS, "tls", c.TLS, "optional: every port takes TLS and cleartext; required: only TLS")
	f.StringVar(&c.TLSCert, "tls-cert", "", "PEM file with the certificate, read again when it changes (default: one that Apogee signs itself)")
	f.StringVar(&c.TLSKey, "tls-key", "", "PEM file with that certificate's key")
	f.StringVar(&c.TLSClientCA, "tls-client-ca", "", "PEM file with authorities, one of which must have signed each client's certificate")
	if c.Role != server.Broker {
		f.IntVar(&c.NamesrvPort, "namesrv-port", c.NamesrvPort, "name server's port")
	}
	f.IntVar(&c.HTTPPort, "http-port", c.HTTPPort, "port of the console, the HTTP API, /metrics and /healthz")
	f.String(logFormatFlag, "text", "text, or json for a collector")
	f.String(logLevelFlag, "info", "the least that is logged: debug, info, warn or error")
	if c.Role == server.NameServer {
		return
	}
	f.IntVar(&c.BrokerPort, "broker-port", c.BrokerPort, "broker's port; it also listens 2 below, for the VIP channel")
	f.IntVar(&c.GRPCPort, "grpc-port", c.GRPCPort, "port for RocketMQ 5's SDKs")
	f.StringVar(&c.Advertise, "advertise", "", "host or host:port at which clients reach the broker, for NAT and mapped ports")
	f.StringVar(&c.DataDir, "data-dir", c.DataDir, "directory for the log and its indexes")
	f.StringVar(&c.Flush, "flush", c.Flush, "sync: answer a send once it is on disk; async: once it is written, with the sync following at once")
	f.BoolVar(&c.AutoCreateTopics, "auto-create-topics", c.AutoCreateTopics, "create a topic when a client first uses it")
	f.StringVar(&c.DelayLevels, "message-delay-level", c.DelayLevels, "delays of the numbered levels; retries start at the third")
	f.StringVar(&c.Retention, "retention", c.Retention, "how long topics keep their messages, unless they set reserve.time; unread ones are kept longer")
	f.StringVar(&c.MaxDisk, "max-disk", "", "most that the data directory may take, such as 50GiB (default: what the volume has)")
	f.StringVar(&c.Cluster, "cluster-name", c.Cluster, "cluster's name")
	f.StringVar(&c.BrokerName, "broker-name", c.BrokerName, "broker's name")
	peerPort := "name-server-port"
	if c.Role == server.Broker {
		peerPort = "broker-port"
		f.VarP((*addressList)(&c.NameServers), "namesrv-addr", "n", "name servers to register with, as host:9876;host2:9876 (default: $NAMESRV_ADDR)")
		f.BoolVar(&c.ForeignNameServers, "foreign-namesrv", false, "those name servers are RocketMQ's, so reach them without the cluster's secret")
		f.Int64Var(&c.BrokerID, "broker-id", c.BrokerID, "0 for a master; above 0 for a slave")
		f.Var((*brokerRole)(&c.BrokerRole), "broker-role", "ASYNC_MASTER, SYNC_MASTER or SLAVE")
	}
	f.Var((*addressList)(&c.Peers), "peers", "the nodes that elect a master, this one among them, as host or host:"+peerPort+"; the same list on each")
	f.BoolVar(&c.SlaveRead, "slave-read", c.SlaveRead, "steer consumers that lag to a slave")
}

const logFormatFlag, logLevelFlag = "log-format", "log-level"

func newLogger(f *pflag.FlagSet, out io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if text := f.Lookup(logLevelFlag).Value.String(); level.UnmarshalText([]byte(text)) != nil {
		return nil, fmt.Errorf("--%s is %q; use debug, info, warn or error", logLevelFlag, text)
	}
	switch format, options := f.Lookup(logFormatFlag).Value.String(), (&slog.HandlerOptions{Level: level}); strings.ToLower(format) {
	case "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	default:
		return nil, fmt.Errorf("--%s is %q; use text or json", logFormatFlag, format)
	}
}

// An addressList is a flag that takes several addresses, and may be repeated.
type addressList []string

func (l *addressList) Type() string   { return "addresses" }
func (l *addressList) String() string { return strings.Join(*l, ",") }

func (l *addressList) Set(list string) error {
	addresses, err := address.List(list)
	if err != nil {
		return fmt.Errorf("%w; separate addresses with ; or a comma", err)
	}
	*l = append(*l, addresses...)
	return nil
}

// A brokerRole is a flag that takes RocketMQ's words in any case.
type brokerRole string

func (r *brokerRole) Type() string   { return "role" }
func (r *brokerRole) String() string { return string(*r) }

func (r *brokerRole) Set(text string) error {
	role := strings.ReplaceAll(strings.ToUpper(text), "-", "_")
	if !slices.Contains([]string{server.AsyncMaster, server.SyncMaster, server.Slave}, role) {
		return errors.New("it must be ASYNC_MASTER, SYNC_MASTER or SLAVE")
	}
	*r = brokerRole(role)
	return nil
}

package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/address"
	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/brokerconf"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

// credentials come only from variables, since other users can see a command line.
func credentials() wire.Credentials {
	c := wire.Credentials{AccessKey: os.Getenv("APOGEE_ACCESS_KEY"), SecretKey: os.Getenv("APOGEE_SECRET_KEY")}
	password, _ := brokerconf.Unquote(os.Getenv("APOGEE_ADMIN_PASSWORD")) // as a server reads it; none starts with one that fails
	if c.AccessKey == "" && password != "" {
		c.AccessKey, c.SecretKey = auth.Admin, password
	}
	return c
}

// connectionFlags say where a cluster is, and how to connect.
func connectionFlags(f *pflag.FlagSet) {
	tlsFlags(f)
	f.StringP("namesrv-addr", "n", "", "name servers, separated by ; or , (default: APOGEE_NAMESRV_ADDR, NAMESRV_ADDR or 127.0.0.1:9876)")
}

func nameServerList(f *pflag.FlagSet) string {
	return cmp.Or(f.Lookup("namesrv-addr").Value.String(), os.Getenv("APOGEE_NAMESRV_ADDR"), os.Getenv("NAMESRV_ADDR"), "127.0.0.1")
}

func nameServersOf(f *pflag.FlagSet) ([]string, error) {
	addresses, err := address.List(nameServerList(f))
	if err != nil {
		return nil, fmt.Errorf("--namesrv-addr: %w", err)
	}
	addresses, _ = address.WithPorts(addresses, address.NameServerPort)
	return addresses, nil
}

// poolOf returns a pool that connects as the flags say. Close it after use.
func poolOf(f *pflag.FlagSet) (*remote.Pool, error) {
	dial := new(net.Dialer).DialContext
	if secure, err := tlsOf(f); err != nil {
		return nil, err
	} else if secure != nil {
		dial = (&tls.Dialer{Config: secure}).DialContext
	}
	pool := remote.NewPool(dial)
	pool.Credentials = credentials()
	return pool, nil
}

// clientFlags adds the flags that say how to reach a cluster.
func clientFlags(command *cobra.Command) func() client.Config {
	connectionFlags(command.Flags())
	var secure *tls.Config
	command.PreRunE = func(command *cobra.Command, _ []string) (err error) {
		secure, err = tlsOf(command.Flags())
		return err
	}
	return func() client.Config {
		return client.Config{
			NameServers: nameServerList(command.Flags()), AccessKey: credentials().AccessKey, SecretKey: credentials().SecretKey,
			TLS: secure, Logger: slog.New(slog.NewTextHandler(command.ErrOrStderr(), nil)),
		}
	}
}

// inShellTerms has the client's errors name what a command's user can change.
func inShellTerms(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	terms := strings.NewReplacer(
		"check Config.NameServers", "check that a server is running, and --namesrv-addr",
		"Config.NameServers", "--namesrv-addr",
		"Config needs both an AccessKey and a SecretKey", "set both APOGEE_ACCESS_KEY and APOGEE_SECRET_KEY",
		"Delay, DeliverAt and DelayLevel", "--delay, --deliver-at and --delay-level",
		"Tags and SQL", "--tags and --sql",
	)
	return func(command *cobra.Command, args []string) error {
		err := run(command, args)
		if err == nil {
			return nil
		} else if errors.Is(err, context.Canceled) {
			return errors.New("stopped by a signal before it had finished")
		}
		return errors.New(terms.Replace(err.Error()))
	}
}

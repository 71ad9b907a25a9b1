package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/apogee/apogee/internal/address"
	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/brokerconf"
	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

// An action is what an operator's command does. It returns what --json prints, and how to say that to people.
type action func(ctx context.Context, o *cluster.Operator, args []string) (result any, show func(io.Writer), err error)

// operatorCommand adds the flags that every command has which acts on a running cluster.
func operatorCommand(command *cobra.Command, groupHelp string, act action) *cobra.Command {
	f := command.Flags()
	connectionFlags(f)
	group := f.StringP("broker-name", "b", "", groupHelp)
	timeout := f.Duration("timeout", 10*time.Minute, "how long to wait for the outcome")
	asJSON := f.Bool("json", false, "print the outcome as JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		addresses, err := nameServersOf(f)
		if err != nil {
			return err
		}
		dial := new(net.Dialer).DialContext
		if secure, err := tlsOf(f); err != nil {
			return err
		} else if secure != nil {
			dial = (&tls.Dialer{Config: secure}).DialContext
		}
		pool := remote.NewPool(dial)
		pool.Credentials = credentials()
		defer pool.Close()
		ctx, cancel := context.WithTimeout(command.Context(), *timeout)
		defer cancel()
		began := time.Now()
		result, show, err := act(ctx, &cluster.Operator{
			Groups: cluster.Groups{Pool: pool, NameServers: addresses}, Group: *group,
			Progress: func(text string) {
				if time.Since(began) > time.Second {
					fmt.Fprintln(command.ErrOrStderr(), text)
				}
			},
		}, args)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(command.OutOrStdout(), result)
		}
		show(command.OutOrStdout())
		return nil
	}
	return command
}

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

func printJSON(out io.Writer, v any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// say returns a result that is one line.
func say(format string, args ...any) func(io.Writer) {
	return func(out io.Writer) { fmt.Fprintf(out, format+"\n", args...) }
}

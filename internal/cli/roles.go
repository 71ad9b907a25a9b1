package cli

import (
	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/server"
)

// namesrvHTTPPort differs from a broker's, so that the two can share a machine.
const namesrvHTTPPort = 9874

const settingsHelp = `

Each flag is also a variable (--http-port is APOGEE_HTTP_PORT) and a key in the config file
(http-port = 8080). A flag overrides a variable, which overrides the file.`

// A runner runs a server until the command's context ends.
type runner func(*cobra.Command, server.Config) error

func serveCommand(run runner) *cobra.Command {
	return serverCommand(server.Serve, run, &cobra.Command{
		Use:   "serve",
		Short: "Run a name server and a broker",
		Long: `Run a name server and a broker. Point RocketMQ clients at the name server's address.
With --peers, the same command on each of three machines makes a cluster.` + settingsHelp,
		Example: `  apogee serve
  apogee serve --data-dir /var/lib/apogee --host 0.0.0.0 --insecure
  apogee serve --peers 10.0.0.1,10.0.0.2,10.0.0.3 --insecure`,
	})
}

func namesrvCommand(run runner) *cobra.Command {
	return serverCommand(server.NameServer, run, &cobra.Command{
		Use:   "namesrv",
		Short: "Run a name server",
		Long:  `Run a name server. It stores nothing. -c also reads RocketMQ's file for a name server.` + settingsHelp,
		Example: `  apogee namesrv
  apogee namesrv --host 0.0.0.0 --insecure`,
	})
}

func brokerCommand(run runner) *cobra.Command {
	return serverCommand(server.Broker, run, &cobra.Command{
		Use:   "broker",
		Short: "Run a broker",
		Long: `Run a broker that registers with name servers. -c also reads RocketMQ's broker.conf.
Unless they are given, --grpc-port and --http-port move along with --broker-port.` + settingsHelp,
		Example: `  apogee broker -n 127.0.0.1:9876
  apogee broker -c broker.conf -n '10.0.0.1:9876;10.0.0.2:9876' --insecure`,
	})
}

func serverCommand(role server.Role, run runner, command *cobra.Command) *cobra.Command {
	config := server.DefaultConfig()
	if config.Role = role; role == server.NameServer {
		config.HTTPPort = namesrvHTTPPort
	}
	addServerFlags(command.Flags(), &config)
	command.Args = cobra.NoArgs
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := configure(command.Flags(), &config, command.ErrOrStderr()); err != nil {
			return err
		}
		return run(command, config)
	}
	return command
}

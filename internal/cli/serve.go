package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/store"
)

func serveCommand() *cobra.Command {
	config := server.DefaultConfig()
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run a name server and a broker",
		Long: `Run a name server and a broker. Point RocketMQ clients at the name server's address.

Each flag is also a variable (--data-dir is APOGEE_DATA_DIR) and a key in the config file
(data-dir = /var/lib/apogee). A flag overrides a variable, which overrides the file.`,
		Example: `  apogee serve
  apogee serve --data-dir /var/lib/apogee --host 0.0.0.0 --insecure`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := fillFlags(command.Flags()); err != nil {
				return err
			}
			return serve(command, config)
		},
	}
	f := command.Flags()
	f.SortFlags = false
	f.StringVar(&config.DataDir, "data-dir", config.DataDir, "directory for the log and its indexes")
	f.StringVar(&config.Host, "host", config.Host, "address to listen on; beyond loopback it needs --insecure")
	f.BoolVar(&config.Insecure, "insecure", false, "let anyone who can reach --host use the broker")
	f.StringVar(&config.Advertise, "advertise", "", "host or host:port at which clients reach the broker (default: the address that their connection arrived on)")
	f.IntVar(&config.NamesrvPort, "namesrv-port", config.NamesrvPort, "name server's port")
	f.IntVar(&config.BrokerPort, "broker-port", config.BrokerPort, "broker's port; it also listens 2 below, for the VIP channel")
	f.IntVar(&config.GRPCPort, "grpc-port", config.GRPCPort, "port on which gRPC clients are told that their protocol is not implemented")
	f.IntVar(&config.HTTPPort, "http-port", config.HTTPPort, "port of /healthz")
	f.StringVar(&config.Flush, "flush", config.Flush, "sync: answer a send once it is on disk; async: once it is written, with the sync following at once")
	f.BoolVar(&config.AutoCreateTopics, "auto-create-topics", config.AutoCreateTopics, "create a topic when a client first uses it")
	f.StringVar(&config.DelayLevels, "message-delay-level", config.DelayLevels, "delays of the numbered levels; retries start at the third")
	f.StringVar(&config.Retention, "retention", config.Retention, "how long topics keep their messages, unless they set reserve.time; unread ones are kept longer")
	f.StringVar(&config.MaxDisk, "max-disk", "", "most that the data directory may take, such as 50GiB (default: what the volume has)")
	f.StringVar(&config.Cluster, "cluster-name", config.Cluster, "cluster's name")
	f.StringVar(&config.BrokerName, "broker-name", config.BrokerName, "broker's name")
	f.StringP(configFlag, "c", "", "file of key = value lines")
	return command
}

func serve(command *cobra.Command, config server.Config) error {
	// Even on one core, requests should go on while another thread is in a system call.
	if runtime.GOMAXPROCS(0) < 2 {
		runtime.GOMAXPROCS(2)
	}
	// The heap is mostly buffers, which cost the collector little, so it can afford to run sooner.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	config.Log = slog.New(slog.NewTextHandler(command.ErrOrStderr(), nil))
	config.MemoryBytes, config.OpenFiles = limitMemory(memlimit.FromCgroup, config.Log), openFileLimit()
	err := serveOnce(command, config)
	if errors.Is(err, store.ErrStateDamaged) {
		config.Log.Error("starting again", "reason", err)
		err = serveOnce(command, config)
	}
	return err
}

func serveOnce(command *cobra.Command, config server.Config) error {
	s, err := server.Start(config)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(command.OutOrStdout(), `Apogee is ready.
  name server  %s   <- give this address to RocketMQ clients
  broker       %s
  health       http://%s/healthz
  data         %s (flush %s)
`, s.Namesrv, s.Broker, s.HTTP, config.DataDir, config.Flush)

	select {
	case <-command.Context().Done():
		return s.Close()
	case <-s.Failed():
		return fmt.Errorf("stopped, with all that was acknowledged safe: %w; mend the disk, and start again", s.Close())
	}
}

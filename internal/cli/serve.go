package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/store"
)

// One in so many waits for a lock is noted in /debug/pprof/mutex.
const mutexSampling = 100

func serve(command *cobra.Command, config server.Config) error {
	// Even on one core, requests should go on while another thread is in a system call.
	if runtime.GOMAXPROCS(0) < 2 {
		runtime.GOMAXPROCS(2)
	}
	if os.Getenv("GOGC") == "" {
		ctx, stop := context.WithCancel(command.Context())
		defer stop()
		go paceCollector(ctx)
	}
	runtime.SetMutexProfileFraction(mutexSampling)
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
	fmt.Fprint(command.OutOrStdout(), banner(config, s.Addresses))

	select {
	case <-command.Context().Done():
		if len(config.Peers) > 0 {
			config.Log.Info("stopping; handing clients over takes up to 35 s, and a second signal stops at once")
		}
		return s.Close()
	case <-s.Failed():
		return fmt.Errorf("stopped, with all that was acknowledged safe: %w; mend that, and start again", s.Close())
	}
}

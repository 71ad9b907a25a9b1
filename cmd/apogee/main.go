// Apogee is a RocketMQ name server and broker in one binary.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/apogee/apogee/internal/cli"
)

func main() {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx := cli.UntilSignal(signals, func() {
		fmt.Fprintln(os.Stderr, "apogee: stopped at once by a second signal")
		os.Exit(1)
	})
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// Apogee is a RocketMQ name server and broker in one binary.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/apogee/apogee/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

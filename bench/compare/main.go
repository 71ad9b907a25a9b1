//go:build linux

// Command compare measures Apogee and RocketMQ in turn, each on one core, and prints how they
// stand against the project's goals. Start it through bench/run, which builds and pins it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

// serverCore is where servers run. bench/run keeps this process on another.
const serverCore = "0"

type config struct {
	apogee, rocketMQ string // the binary and the script
	rows             []row
	server           string
	window, warmUp   time.Duration
	windows          int
	scale            float64
	dir              string
	port             int
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	c, err := parseFlags(os.Args[1:])
	if err == nil {
		err = compare(ctx, c)
	}
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench/run:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (*config, error) {
	c, flags := &config{}, pflag.NewFlagSet("bench/run", pflag.ContinueOnError)
	flags.SortFlags = false
	names := flags.StringSlice("rows", rowNames(), "the rows to measure")
	flags.StringVar(&c.server, "server", "both", "apogee, rocketmq or both")
	flags.DurationVar(&c.window, "window", 3*time.Second, "the length of a timed window")
	flags.IntVar(&c.windows, "windows", 3, "how many windows, or starts, each figure is the median of")
	flags.Float64Var(&c.scale, "scale", 1, "shrink the fixed counts, such as backlogs, by this factor, to try the rows out")
	flags.DurationVar(&c.warmUp, "warm-up", 90*time.Second, "the longest that a new RocketMQ is warmed for")
	flags.StringVar(&c.dir, "dir", "target", "where the servers keep up to 10 GB, removed afterwards; it must be on the disk to measure")
	flags.IntVar(&c.port, "port", 26100, "the first of 7 free loopback ports")
	flags.StringVar(&c.apogee, "apogee", "apogee", "the Apogee binary (bench/run builds it)")
	flags.StringVar(&c.rocketMQ, "rocketmq", "scripts/rocketmq", "the script that runs RocketMQ")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	for _, name := range *names {
		if !slices.Contains(rowNames(), name) {
			return nil, fmt.Errorf("there is no row named %q; choose from %s", name, strings.Join(rowNames(), ","))
		}
	}
	c.rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !slices.Contains(*names, r.name) })
	switch {
	case flags.NArg() > 0 || len(c.rows) == 0:
		return nil, fmt.Errorf("name rows with --rows, from %s", strings.Join(rowNames(), ","))
	case !slices.Contains([]string{"apogee", "rocketmq", "both"}, c.server):
		return nil, fmt.Errorf("--server is %q; use apogee, rocketmq or both", c.server)
	case c.window < 10*time.Millisecond || c.windows < 1:
		return nil, errors.New("--window must be at least 10ms, and --windows at least 1")
	case !(c.scale > 0 && c.scale <= 1):
		return nil, fmt.Errorf("--scale is %g; use a fraction above 0, up to 1", c.scale)
	case c.port < 1 || c.port > 65535-portsUsed:
		return nil, fmt.Errorf("--port is %d; use 1 to %d", c.port, 65535-portsUsed)
	}
	return c, nil
}

// compare prints what it has measured even if it cannot finish.
func compare(ctx context.Context, c *config) (err error) {
	if err := os.MkdirAll(c.dir, 0o750); err != nil {
		return fmt.Errorf("%w; choose another --dir", err)
	}
	dir, err := os.MkdirTemp(c.dir, "bench-data-")
	if err != nil {
		return fmt.Errorf("%w; choose another --dir", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	all := map[side]*figures{}
	for _, s := range []side{apogee, asyncRocketMQ, syncRocketMQ} {
		if c.server != "both" && (c.server == "apogee") != (s == apogee) {
			continue
		}
		if all[s], err = measure(ctx, c, s, dir); err != nil {
			err = fmt.Errorf("%s: %w", s, err)
			break
		}
	}
	fmt.Print(report(c, all, hardware(dir)))
	return err
}

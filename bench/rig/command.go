//go:build linux

// Package rig is what the benchmark commands share: their flags, a server pinned to one core,
// readings of its processes, and the table.
package rig

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/apogee/apogee/internal/bench"
)

// Main runs a command with a context that signals end, so that it can clean up.
func Main(name string, run func(ctx context.Context, args []string) error) {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

// Config holds the common flags. Set the exported fields to their defaults.
type Config struct {
	Rows    []string
	Extra   []string // rows that run only when named
	Window  time.Duration
	Windows int

	scale       float64
	apogee, dir string
	port        int
}

// Flags returns the common flags, for a command to add to. disk is how much the command needs.
func (c *Config) Flags(name, disk string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.StringSliceVar(&c.Rows, "rows", c.Rows, strings.TrimSuffix("the rows to measure, by name or with *; off by default: "+strings.Join(c.Extra, ","), "; off by default: "))
	flags.DurationVar(&c.Window, "window", c.Window, "the length of a timed window")
	flags.IntVar(&c.Windows, "windows", c.Windows, "how many samples a repeated figure is the median of")
	flags.Float64Var(&c.scale, "scale", 1, "shrink the fixed counts, such as backlogs, by this factor, to try the rows out")
	flags.StringVar(&c.dir, "dir", "target", "where a server keeps up to "+disk+", removed afterwards; it must be on the disk to measure")
	flags.IntVar(&c.port, "port", 26100, fmt.Sprintf("the first of %d free loopback ports", portsUsed))
	flags.StringVar(&c.apogee, "apogee", "apogee", "the Apogee binary ("+name+" builds it)")
	return flags
}

// Parse reads the arguments and checks the common flags.
func (c *Config) Parse(flags *pflag.FlagSet, args []string) error {
	known := slices.Concat(c.Rows, c.Extra)
	if err := flags.Parse(args); err != nil {
		return err
	}
	patterns := c.Rows
	c.Rows = nil
	for _, pattern := range patterns {
		matches := slices.DeleteFunc(slices.Clone(known), func(name string) bool {
			matched, _ := path.Match(pattern, name) // a malformed pattern matches nothing
			return !matched
		})
		if c.Rows = append(c.Rows, matches...); len(matches) == 0 {
			return fmt.Errorf("there is no row named %q; choose from %s", pattern, strings.Join(known, ","))
		}
	}
	switch {
	case flags.NArg() > 0 || len(c.Rows) == 0:
		return fmt.Errorf("name rows with --rows, from %s", strings.Join(known, ","))
	case c.Window < 10*time.Millisecond || c.Windows < 1:
		return errors.New("--window must be at least 10ms, and --windows at least 1")
	case !(c.scale > 0 && c.scale <= 1):
		return fmt.Errorf("--scale is %g; use a fraction above 0, up to 1", c.scale)
	case c.port < 1 || c.port > 65535-portsUsed:
		return fmt.Errorf("--port is %d; use 1 to %d", c.port, 65535-portsUsed)
	}
	return nil
}

// InScratch lends a new directory under --dir to use, and removes it.
func (c *Config) InScratch(use func(dir string) error) error {
	if err := os.MkdirAll(c.dir, 0o750); err != nil {
		return fmt.Errorf("%w; choose another --dir", err)
	}
	dir, err := os.MkdirTemp(c.dir, "bench-data-")
	if err != nil {
		return fmt.Errorf("%w; choose another --dir", err)
	}
	whole, err := filepath.Abs(dir) // for programs that change directory
	if err == nil {
		err = use(whole)
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// Scaled applies --scale to a count, and rounds it up to whole batches.
func (c *Config) Scaled(count, batch int) int {
	return int(math.Ceil(float64(count)*c.scale/float64(batch))) * batch
}

// WarmUp is the load that takes Apogee past the 2 GiB after which it reuses its page cache.
func (c *Config) WarmUp() bench.Options {
	const steadyBytes = 2_500_000_000
	o := bench.Defaults()
	o.Batch, o.InFlight, o.Duration, o.Timeout = 32, 8, 5*time.Minute, 30*time.Second
	o.Count = c.Scaled(steadyBytes/o.BodyBytes+1, o.Batch)
	return o
}

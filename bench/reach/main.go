//go:build linux

// Command reach measures Apogee on one core with a huge backlog, many topics and many idle
// consumers, and prints how it stands against the project's goals. Start it through bench/scale,
// which builds and pins it.
package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apogee/apogee/bench/rig"
)

type config struct {
	rig.Config
	readRate int
}

// A part grows one server to each of its two sizes in turn.
type part struct {
	name    string
	measure func(*trial, context.Context) error
}

var parts = []part{{"backlog", (*trial).backlog}, {"topics", (*trial).topics}, {"idle", (*trial).idle}, {"admin", (*trial).admin}, {"cores", (*trial).cores}}

func main() {
	rig.Main("bench/scale", func(ctx context.Context, args []string) error {
		c := &config{Config: rig.Config{Window: time.Second, Windows: 5}}
		for _, p := range parts {
			c.Rows = append(c.Rows, p.name)
		}
		flags := c.Flags("bench/scale", "35 GB")
		flags.IntVar(&c.readRate, "read-rate", 100_000, "messages a second for the paced consumer of the cold backlog")
		if err := c.Parse(flags, args); err != nil {
			return err
		}
		if c.readRate < 1 {
			return fmt.Errorf("--read-rate is %d; use 1 or more", c.readRate)
		}
		return c.InScratch(func(dir string) error { return reach(ctx, c, dir) })
	})
}

// reach prints what it has measured even if it cannot finish.
func reach(ctx context.Context, c *config, dir string) (err error) {
	t := &trial{config: c}
	defer func() {
		fmt.Printf("%s\nThe goals are judged at the full size. Rates and latencies are medians of %d windows of %v. "+
			"The server has one core and the generator another.\n\nMachine: %s.\n%s", &t.table, c.Windows, c.Window, rig.Hardware(dir), c.ScaleWarning())
	}()
	for _, p := range parts {
		if !slices.Contains(c.Rows, p.name) {
			continue
		}
		if t.server, err = c.StartApogee(ctx, dir, rig.Shape{}); err != nil {
			return err
		}
		if err := errors.Join(p.measure(t, ctx), t.server.Stop()); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}

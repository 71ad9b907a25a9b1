//go:build linux

// Command compare measures Apogee and RocketMQ in turn, each on one core, and prints how they
// stand against the project's goals. Start it through bench/run, which builds and pins it.
package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/apogee/apogee/bench/rig"
)

type config struct {
	rig.Config
	rocketMQ string // the script
	rows     []row
	server   string
	warmUp   time.Duration
}

func main() {
	rig.Main("bench/run", func(ctx context.Context, args []string) error {
		c, err := parseFlags(args)
		if err != nil {
			return err
		}
		return c.InScratch(func(dir string) error { return compare(ctx, c, dir) })
	})
}

func parseFlags(args []string) (*config, error) {
	c := &config{Config: rig.Config{Rows: rowNames(), Window: 3 * time.Second, Windows: 3}}
	flags := c.Flags("bench/run", "10 GB for each copy")
	flags.StringVar(&c.server, "server", "both", "apogee, rocketmq or both")
	flags.DurationVar(&c.warmUp, "warm-up", 90*time.Second, "the longest that a new RocketMQ is warmed for")
	flags.StringVar(&c.rocketMQ, "rocketmq", "scripts/rocketmq", "the script that runs RocketMQ")
	if err := c.Parse(flags, args); err != nil {
		return nil, err
	}
	if !slices.Contains([]string{"apogee", "rocketmq", "both"}, c.server) {
		return nil, fmt.Errorf("--server is %q; use apogee, rocketmq or both", c.server)
	}
	c.rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !slices.Contains(c.Rows, r.name) })
	return c, nil
}

// compare prints what it has measured even if it cannot finish.
func compare(ctx context.Context, c *config, dir string) (err error) {
	all := map[side]*figures{}
	for _, s := range sides {
		if c.server != "both" && (c.server == "apogee") != s.ours() {
			continue
		}
		if all[s], err = measure(ctx, c, s, dir); err != nil {
			err = fmt.Errorf("%s: %w", s, err)
			break
		}
	}
	fmt.Print(report(c, all, rig.Hardware(dir)))
	return err
}

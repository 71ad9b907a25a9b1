//go:build linux

// Command compare measures Apogee and its peers in turn, each on one core, and prints how they
// stand against the project's goals. Start it through bench/run, which builds and pins it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/apogee/apogee/bench/rig"
)

// built is where bench/run puts the workers.
const built = "target/bench"

type config struct {
	rig.Config
	rows        []row
	server, out string
	warmUp      time.Duration
	diskGB      float64
	profile     bool
}

func main() {
	rig.Main("bench/run", func(ctx context.Context, args []string) error {
		if slices.Equal(args, []string{echoCommand}) {
			return serveEcho()
		}
		c, err := parseFlags(args)
		if err != nil {
			return err
		}
		if err := os.MkdirAll(c.out, 0o750); err != nil {
			return fmt.Errorf("%w; choose another --out", err)
		}
		return c.InScratch(func(dir string) error { return compare(ctx, c, dir) })
	})
}

func parseFlags(args []string) (*config, error) {
	c := &config{Config: rig.Config{Window: time.Second, Windows: 3}}
	for _, r := range rows {
		if r.extra {
			c.Extra = append(c.Extra, r.name)
		} else {
			c.Rows = append(c.Rows, r.name)
		}
	}
	flags := c.Flags("bench/run", "15 GB")
	flags.StringVar(&c.server, "server", "both", "apogee, peers or both")
	flags.DurationVar(&c.warmUp, "warm-up", time.Minute, "the longest that a new JVM is warmed for; a later row gets a quarter of it")
	flags.Float64Var(&c.diskGB, "disk", 9, "the GB of data, for each copy, beyond which a server is emptied before the next window")
	flags.StringVar(&c.out, "out", built, "where to write report.md, ratios.svg and profiles")
	flags.BoolVar(&c.profile, "profile", false, "profile Apogee's CPU in each timed window of the chosen rows")
	if err := c.Parse(flags, args); err != nil {
		return nil, err
	}
	if !slices.Contains([]string{"apogee", "peers", "both"}, c.server) {
		return nil, fmt.Errorf("--server is %q; use apogee, peers or both", c.server)
	}
	c.rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !slices.Contains(c.Rows, r.name) })
	return c, nil
}

// compare reports what it has measured even if it cannot finish.
func compare(ctx context.Context, c *config, dir string) (failures error) {
	all := newFigures()
	for _, s := range sides {
		if ctx.Err() == nil && (c.server == "both" || (c.server == "apogee") == s.ours()) {
			failures = errors.Join(failures, measure(ctx, c, all, s, dir))
		}
	}
	text := report(c, all, rig.Hardware(dir))
	fmt.Print(text)
	failures = errors.Join(failures, context.Cause(ctx), os.WriteFile(filepath.Join(c.out, "report.md"), []byte(text), 0o600))
	if drawing := chart(all.lines(c.rows)); drawing != "" {
		failures = errors.Join(failures, os.WriteFile(filepath.Join(c.out, "ratios.svg"), []byte(drawing), 0o600))
	}
	return failures
}

//go:build linux

// Command clientbench measures the CPU time that each client takes for a message, against Apogee.
// Start it through bench/clients, which builds and pins it. bench/run uses its workers too.
package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apogee/apogee/bench/rig"
)

// The clients.
const (
	ours      = "apogee"
	stockGo   = "go"
	java      = "java"
	javaBatch = "java-batch"
)

// The rows, which are also a worker's orders.
const (
	asyncRow   = "async"
	syncRow    = "sync"
	consumeRow = "consume"
)

var (
	allClients = []string{ours, stockGo, java, javaBatch}
	allRows    = []string{asyncRow, syncRow, consumeRow}
)

type config struct {
	rig.Config
	clients []string
	warmUp  time.Duration
}

func main() {
	rig.Main("bench/clients", func(ctx context.Context, args []string) error {
		if len(args) == 4 && args[0] == "worker" {
			return becomeWorker(ctx, args[1], args[2], args[3])
		}
		c := &config{Config: rig.Config{Rows: slices.Clone(allRows), Window: time.Second, Windows: 3}}
		flags := c.Flags("bench/clients", "10 GB")
		_ = flags.MarkHidden("window") // its windows are counts of messages
		flags.StringSliceVar(&c.clients, "clients", allClients, "the clients to measure")
		flags.DurationVar(&c.warmUp, "warm-up", time.Minute, "the longest that Java is warmed for a row; the least is a third of it")
		if err := c.Parse(flags, args); err != nil {
			return err
		} else if len(c.clients) == 0 || slices.ContainsFunc(c.clients, func(name string) bool { return !slices.Contains(allClients, name) }) {
			return fmt.Errorf("--clients is %q; choose from %s", strings.Join(c.clients, ","), strings.Join(allClients, ","))
		}
		return c.InScratch(func(dir string) error {
			all, err := c.measureAll(ctx, dir)
			fmt.Print(report(all), "\nMachine: ", rig.Hardware(dir), ".\n", c.ScaleWarning())
			return err
		})
	})
}

// measureAll returns what it has, also after a failure.
func (c *config) measureAll(ctx context.Context, dir string) (all []figures, _ error) {
	for _, row := range c.Rows {
		for _, client := range allClients {
			if !slices.Contains(c.clients, client) || client == javaBatch && row == consumeRow {
				continue
			}
			t := &trial{config: c, figures: figures{row: row, client: client}}
			if err := t.run(ctx, dir); err != nil {
				return all, fmt.Errorf("%s, %s: %w", client, row, err)
			}
			all = append(all, t.figures)
		}
	}
	return all, nil
}

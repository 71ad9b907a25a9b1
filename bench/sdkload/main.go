//go:build linux

// Command sdkload measures Apogee and RocketMQ with its proxy in turn, each on one core, under the
// stock Java SDK. Start it through bench/sdk, which builds and pins it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"slices"
	"time"

	"github.com/apogee/apogee/bench/rig"
)

type config struct {
	rig.Config
	server, rocketMQ, classpath string
	warmUp                      time.Duration
}

const (
	bodyBytes, inFlight = 1024, 64
	roundMessages       = 30_000
	leases              = 1_000_000
)

func main() {
	rig.Main("bench/sdk", func(ctx context.Context, args []string) error {
		c := &config{Config: rig.Config{Rows: []string{"traffic", "lapse", "leases"}, Window: time.Second, Windows: 5}}
		flags := c.Flags("bench/sdk", "5 GB")
		_ = flags.MarkHidden("window") // its windows are counts of messages
		flags.StringVar(&c.server, "server", "both", "apogee, rocketmq or both")
		flags.DurationVar(&c.warmUp, "warm-up", 3*time.Minute, "how long RocketMQ is warmed for; with Apogee, the SDK gets a quarter of it")
		flags.StringVar(&c.rocketMQ, "rocketmq", "scripts/rocketmq", "the script that runs RocketMQ")
		flags.StringVar(&c.classpath, "classpath", "", "Load.class and the SDK (bench/sdk builds it)")
		if err := c.Parse(flags, args); err != nil {
			return err
		} else if !slices.Contains([]string{"apogee", "rocketmq", "both"}, c.server) {
			return fmt.Errorf("--server is %q; use apogee, rocketmq or both", c.server)
		}
		return c.InScratch(func(dir string) (err error) {
			ours, theirs := &trial{config: c, ours: true}, &trial{config: c}
			if c.server != "rocketmq" {
				err = ours.run(ctx, dir)
			}
			if c.server != "apogee" && err == nil {
				err = theirs.run(ctx, dir)
			}
			fmt.Print(report(&ours.figures, &theirs.figures), "\nMachine: ", rig.Hardware(dir), ".\n", c.ScaleWarning())
			return err
		})
	})
}

// A trial measures one server.
type trial struct {
	*config
	figures
	ours      bool
	server    *rig.Server
	generator *generator
}

func (t *trial) run(ctx context.Context, dir string) (err error) {
	if t.ours {
		t.server, err = t.StartApogee(ctx, dir, rig.Shape{})
	} else {
		t.server, err = t.StartRocketMQ(ctx, dir, t.rocketMQ, rig.Shape{Proxy: true})
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.server.Stop()) }()
	if t.generator, err = startGenerator(ctx, t.classpath, dir, t.server.GRPC); err != nil {
		return err
	}
	defer t.generator.stop()
	for _, row := range t.Rows {
		measure := map[string]func(string) error{"traffic": t.traffic, "lapse": t.lapse, "leases": t.leases}[row]
		if row == "leases" && !t.ours {
			continue
		} else if err := t.create(ctx, row); err != nil {
			return err
		} else if err := measure(row); err != nil {
			return err
		}
	}
	return nil
}

// create makes a topic of 8 queues, and a group of the same name that has begun to read it.
func (t *trial) create(ctx context.Context, name string) error {
	for _, args := range [][]string{{"updateTopic", "-t", name, "-a", "+message.type=NORMAL"}, {"updateSubGroup", "-g", name}} {
		args = slices.Concat([]string{"admin"}, args, []string{"-c", "DefaultCluster", "-n", t.server.NameServer})
		if output, err := exec.CommandContext(ctx, t.rocketMQ, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("mqadmin %s: %w\n%s", args[1], err, output)
		}
	}
	_, err := t.generator.do("join", name, 0)
	return err
}

// traffic sends some messages and then consumes them, over and over.
func (t *trial) traffic(topic string) error {
	count, warmUp := t.Scaled(roundMessages, 32), t.warmUp
	if t.ours {
		warmUp /= 4
	}
	for began := time.Now(); len(t.send) < t.Windows; {
		warm := time.Since(began) >= warmUp
		sent, err := t.timed("send", topic, count, bodyBytes, inFlight)
		if err != nil {
			return err
		}
		consumed, err := t.timed("consume", topic, count)
		if err != nil {
			return err
		} else if warm {
			t.send, t.consume = append(t.send, sent), append(t.consume, consumed)
		}
	}
	return nil
}

func (t *trial) timed(order, topic string, count int, more ...any) (window, error) {
	began, used := time.Now(), t.server.Processes.CPU()
	if _, err := t.generator.do(append([]any{order, topic, count}, more...)...); err != nil {
		return window{}, err
	}
	w := window{float64(count) / time.Since(began).Seconds(), float64((t.server.Processes.CPU() - used).Microseconds()) / float64(count)}
	log.Printf("%s: %.0f/s, server %.1f µs each, %.0f MB", order, w.rate, w.micros, t.server.Processes.AnonymousMB())
	return w, nil
}

func (t *trial) lapse(topic string) (err error) {
	count := 100
	if !t.ours { // each takes seconds
		count = 10
	}
	t.lateness, err = t.generator.do("lapse", topic, t.Scaled(count, 1))
	return err
}

// leases counts all of the server's memory, not only what they add.
func (t *trial) leases(topic string) (err error) {
	count := t.Scaled(leases, 32)
	if _, err = t.timed("send", topic, count, 128, inFlight); err == nil {
		t.leasedMiB = t.server.Processes.PeakMB(func() { _, err = t.timed("lease", topic, count) }) * 1e6 / (1 << 20)
	}
	return err
}

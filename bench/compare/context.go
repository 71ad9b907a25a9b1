//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/apogee/apogee/internal/bench"
)

// besideOurs drives another kind of broker with its own tool, and Apogee with the pipelined load.
// publish returns how many messages the broker says that it has stored.
func besideOurs(publish func(ctx context.Context, t *trial, count, bodyBytes int) (stored int, err error)) driver {
	return func(ctx context.Context, t *trial) (func() error, error) {
		if t.side.ours() {
			return generate(bench.Send)(ctx, t)
		}
		return func() error {
			count := t.Scaled(500_000, 4)
			stored, err := publish(ctx, t, count, bench.Defaults().BodyBytes)
			if err == nil && stored != count {
				err = fmt.Errorf("the check failed: %d messages were sent, and %d are stored", count, stored)
			}
			return err
		}, nil
	}
}

// timeTool times a whole run of the server's tool, its start included.
func (t *trial) timeTool(ctx context.Context, count int, args ...string) error {
	endedChildren := func() time.Duration {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage) // fails only on a bad argument
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return t.timed(ctx, "", count, endedChildren, func() error {
		_, err := t.running.Use(ctx, args...)
		return err
	})
}

func natsPublishes(ctx context.Context, t *trial, count, bodyBytes int) (int, error) {
	const stream = "benchstream"
	err := t.timeTool(ctx, count, "bench", "js", "pub", "async", "orders", "--create", "--stream", stream, "--storage", "file",
		"--clients", "4", "--batch", "256", "--msgs", strconv.Itoa(count), "--size", strconv.Itoa(bodyBytes), "--no-progress")
	if err != nil {
		return 0, err
	}
	output, err := t.running.Use(ctx, "stream", "info", stream, "--json")
	if err != nil {
		return 0, err
	}
	var info struct{ State struct{ Messages int } }
	if err := json.Unmarshal([]byte(output), &info); err != nil {
		return 0, fmt.Errorf("nats stream info printed %q: %w", output, err)
	}
	_, err = t.running.Use(ctx, "stream", "rm", stream, "--force")
	return info.State.Messages, err
}

func kafkaProduces(ctx context.Context, t *trial, count, bodyBytes int) (int, error) {
	const tools = "org.apache.kafka.tools."
	topic := "bench-" + rand.Text()[:8] // the first send creates it, with one partition
	err := t.timeTool(ctx, count, tools+"ProducerPerformance", "--bootstrap-server", t.running.NameServer, "--topic", topic,
		"--num-records", strconv.Itoa(count), "--record-size", strconv.Itoa(bodyBytes), "--throughput", "-1")
	if err != nil {
		return 0, err
	}
	output, err := t.running.Use(ctx, tools+"GetOffsetShell", "--bootstrap-server", t.running.NameServer, "--topic", topic)
	if err != nil {
		return 0, err
	}
	var stored int
	_, end, _ := strings.Cut(output, topic+":0:")
	if _, err := fmt.Sscan(end, &stored); err != nil {
		return 0, fmt.Errorf("GetOffsetShell printed %q: %w", output, err)
	}
	return stored, nil
}

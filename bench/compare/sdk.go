//go:build linux

package main

import (
	"context"
	"os/exec"

	"github.com/apogee/apogee/bench/rig"
)

// The parts of a round of traffic.
const sending, receiving = "send", "receive"

const sdkBatch = 32 // as in Load.java

// sdk returns the worker Load.java, and a new topic that its group has begun to read.
func (t *trial) sdk(ctx context.Context, fifo bool) (w *rig.Worker, topic string, err error) {
	cmd := exec.Command("java", "-Xmx2g", "-XX:+UseSerialGC", "-Duser.home="+t.parent, "-cp", built+"/sdk:"+built+"/sdk/*", "Load", t.running.GRPC)
	if w, err = t.worker(ctx, "sdk", cmd); err == nil {
		topic, err = t.newTopic(ctx, 8, fifo)
	}
	if err == nil {
		err = w.Do("join", topic, 0)
	}
	return w, topic, err
}

// sdkTraffic sends some messages and then consumes them.
func sdkTraffic(fifo bool) driver {
	return func(ctx context.Context, t *trial) (func() error, error) {
		send, count := "send", t.Scaled(20_000, sdkBatch)
		if fifo {
			send = "send-fifo"
		}
		w, topic, err := t.sdk(ctx, fifo)
		return func() error {
			if err := t.order(ctx, sending, w, send, topic, count, 1024); err != nil {
				return err
			}
			return t.order(ctx, receiving, w, "consume", topic, count)
		}, err
	}
}

func sdkLapse(ctx context.Context, t *trial) (func() error, error) {
	w, topic, err := t.sdk(ctx, false)
	return func() error {
		count := 50
		if t.warming {
			count = 1
		} else if !t.side.ours() { // each takes seconds
			count = 5
		}
		lateness, err := w.Ask("lapse", topic, t.Scaled(count, 1))
		for _, millis := range lateness {
			t.record("", worst, millis)
		}
		return err
	}, err
}

// sdkLeases counts all of the server's memory, not only what they add.
func sdkLeases(ctx context.Context, t *trial) (func() error, error) {
	const orders = 10 // so that each is within a worker's time
	w, topic, err := t.sdk(ctx, false)
	count := t.Scaled(1_000_000/orders, sdkBatch)
	repeat := func(order ...any) (err error) {
		for i := 0; i < orders && err == nil; i++ {
			err = w.Do(order...)
		}
		return err
	}
	return func() error {
		err := repeat("send", topic, count, 128)
		if err == nil {
			t.record("", peakMemory, t.running.Processes.PeakMB(func() { err = repeat("lease", topic, count) }))
		}
		return err
	}, err
}

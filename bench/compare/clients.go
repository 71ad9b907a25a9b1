//go:build linux

package main

import (
	"context"
	"fmt"
	"os/exec"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
)

// ownClient also fills and checks topics for the others.
const ownClient = "apogee"

const clientSends, clientBacklog, clientSenders = 50_000, 400_000, 64

// worker returns the named worker, which stays until the server goes, so that a JVM stays warm.
func (t *trial) worker(ctx context.Context, name string, cmd *exec.Cmd) (w *rig.Worker, err error) {
	if w = t.workers[name]; w == nil {
		if w, err = rig.StartWorker(ctx, cmd); err != nil {
			return nil, err
		}
	}
	t.workers[name], t.clients = w, append(t.clients, w.Processes...)
	return w, nil
}

func (t *trial) stopWorkers() {
	for name, w := range t.workers {
		w.Stop()
		delete(t.workers, name)
	}
}

// classicWorkers returns workers of compat/clientbench: the client's, and one of Apogee's own.
func (t *trial) classicWorkers(ctx context.Context, client string) (subject, helper *rig.Worker, err error) {
	start := func(client string) (*rig.Worker, error) {
		return t.worker(ctx, client, exec.Command(built+"/clientbench", "worker", client, t.running.NameServer, t.parent))
	}
	if subject, err = start(client); err == nil {
		helper, err = start(ownClient)
	}
	return subject, helper, err
}

// newTopic also creates a group of the same name.
func (t *trial) newTopic(ctx context.Context, queues int, fifo bool) (string, error) {
	o := t.aim(bench.Defaults())
	o.Queues = queues
	name, err := bench.NewTopic(ctx, o, fifo)
	if err != nil {
		return "", fmt.Errorf("cannot create a topic for a client: %w", err)
	}
	return name, nil
}

// order times a worker that moves count messages.
func (t *trial) order(ctx context.Context, part string, w *rig.Worker, order, topic string, count int, more ...any) error {
	return t.timed(ctx, part, count, w.Processes.CPU, func() error { return w.Do(append([]any{order, topic, count}, more...)...) })
}

// sendWith drives a classic client's producer. Each round has a new topic, which is read back.
func sendWith(client, order string) driver {
	return func(ctx context.Context, t *trial) (func() error, error) {
		subject, helper, err := t.classicWorkers(ctx, client)
		check, count := "check", t.Scaled(clientSends, clientSenders)
		if order == "ordered" {
			check = "check-order"
		} else if client == ownClient { // which batches, and would be done in a tenth of a second
			count *= 6
		}
		return func() error {
			topic, err := t.newTopic(ctx, 4, false)
			if err != nil {
				return err
			} else if err := t.order(ctx, "", subject, order, topic, count); err != nil {
				return err
			}
			return helper.Do(check, topic, count)
		}, err
	}
}

// readWith drives a classic client's consumer. Each round reads one backlog in a new group.
func readWith(client, order string) driver {
	return func(ctx context.Context, t *trial) (func() error, error) {
		subject, helper, err := t.classicWorkers(ctx, client)
		if err != nil {
			return nil, err
		}
		count := t.Scaled(clientBacklog, 1)
		topic, err := t.newTopic(ctx, 4, false)
		if err != nil {
			return nil, err
		}
		return func() error {
			if err := t.order(ctx, "", subject, order, topic, count); err != nil {
				return err
			}
			return subject.Do("leave", topic, count)
		}, helper.Do("fill", topic, count)
	}
}

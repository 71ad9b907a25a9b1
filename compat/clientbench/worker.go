//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
)

// A subject is a Go client under measurement. n is a message's number.
type subject interface {
	send(ctx context.Context, topic string, n int) error
	sendAsync(ctx context.Context, topic string, n int, done func(error)) error
	// consume starts a push consumer.
	consume(ctx context.Context, topic, group string, t *tally) (leave func() error, err error)
	// pull polls until the tally is full.
	pull(ctx context.Context, topic, group string, t *tally) (leave func() error, err error)
}

// work is a [rig.Worker]. An order is a word, a topic and a count. Each reading is by a new group.
func work(ctx context.Context, client, nameServer string, orders io.Reader, answers io.Writer) error {
	open := openOurs
	if client == stockGo {
		open = openStock
	}
	s, err := open(nameServer)
	var (
		t     *tally
		leave func() error
	)
	for nth := 0; err == nil; nth++ {
		var order, name string
		var count int
		if _, err := fmt.Fscanln(orders, &order, &name, &count); err != nil {
			return err
		}
		switch group := fmt.Sprint(name, "-", nth); order {
		case asyncRow:
			err = sendAsync(ctx, count, func(n int, done func(error)) error { return s.sendAsync(ctx, name, n, done) })
		case syncRow:
			err = sendSync(count, func(n int) error { return s.send(ctx, name, n) })
		case consumeRow:
			t = newTally(count)
			if leave, err = s.consume(ctx, name, group, t); err == nil {
				<-t.full // or the driver's patience ends
			}
		case "pull":
			t = newTally(count)
			leave, err = s.pull(ctx, name, group, t)
		case "leave":
			err = errors.Join(leave(), t.check())
		case "fill":
			err = fill(ctx, nameServer, name, count)
		case "check", "check-order":
			err = readBack(ctx, nameServer, name, count, order == "check-order")
		default:
			err = fmt.Errorf("there is no order named %q", order)
		}
		if err == nil {
			_, err = fmt.Fprintln(answers, "done")
		}
	}
	return err
}

func sendAsync(ctx context.Context, count int, send func(n int, done func(error)) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	flying := make(chan struct{}, inFlight)
	done := func(err error) {
		if err != nil {
			fail(err)
		}
		<-flying
	}
	for n := 0; n < count && ctx.Err() == nil; n++ {
		flying <- struct{}{}
		if err := send(n, done); err != nil {
			return err
		}
	}
	for range inFlight {
		flying <- struct{}{}
	}
	return context.Cause(ctx)
}

func sendSync(count int, send func(n int) error) error {
	var wg sync.WaitGroup
	failures := make([]error, senders)
	for first := range senders {
		wg.Go(func() {
			for n := first; n < count && failures[first] == nil; n += senders {
				failures[first] = send(n)
			}
		})
	}
	wg.Wait()
	return errors.Join(failures...)
}

//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/client"
)

// Worker.java has these too.
const (
	bodyBytes      = 1024
	tag, keyPrefix = "paid", "order-"
	inFlight       = 1024
	senders        = 64
	sendTimeout    = 30 * time.Second
)

// body is that of every message that a worker sends.
var body = func() (b []byte) {
	for x := uint32(1); len(b) < bodyBytes; b = append(b, byte(x>>24)) {
		x = x*1664525 + 1013904223
	}
	return b
}()

func key(n int) string { return keyPrefix + strconv.Itoa(n) }

// numberIn returns which of the backlog's messages a body is. Any client reads that for next to nothing.
func numberIn(body []byte) int {
	if len(body) != bodyBytes {
		return -1
	}
	return int(binary.BigEndian.Uint32(body))
}

// A tally checks that the numbers below some count each come once.
type tally struct {
	seen         []atomic.Bool
	left, strays atomic.Int64
	full         chan struct{}
}

func newTally(count int) *tally {
	t := &tally{seen: make([]atomic.Bool, count), full: make(chan struct{})}
	t.left.Store(int64(count))
	return t
}

func (t *tally) mark(n int) {
	if n < 0 || n >= len(t.seen) || t.seen[n].Swap(true) {
		t.strays.Add(1)
	} else if t.left.Add(-1) == 0 {
		close(t.full)
	}
}

func (t *tally) check() error {
	if left, strays := t.left.Load(), t.strays.Load(); left != 0 || strays != 0 {
		return fmt.Errorf("of %d messages, %d did not come; %d came again, were damaged or were never sent", len(t.seen), left, strays)
	}
	return nil
}

func fill(ctx context.Context, nameServer, topic string, count int) error {
	p, err := client.NewProducer(client.Config{NameServers: nameServer}, client.ProducerOptions{Timeout: sendTimeout, Attempts: 1})
	if err != nil {
		return err
	}
	numbered := bytes.Clone(body)
	return errors.Join(sendAsync(ctx, count, func(n int, done func(error)) error {
		binary.BigEndian.PutUint32(numbered, uint32(n))
		return p.SendAsync(ctx, client.Message{Topic: topic, Body: numbered, Tag: tag, Keys: []string{key(n)}}, func(_ client.Receipt, err error) { done(err) })
	}), p.Close())
}

// readBack checks that a topic has what a worker was told to send, and nothing else. With
// inOrder, each of the senders must have kept to one queue, with its messages in turn.
func readBack(ctx context.Context, nameServer, topic string, count int, inOrder bool) error {
	ctx, cancel := context.WithTimeout(ctx, rig.OrderTimeout)
	defer cancel()
	options := client.ReaderOptions{Start: client.First(), Subscriptions: []client.Subscription{{Topic: topic}}}
	r, err := client.NewReader(ctx, client.Config{NameServers: nameServer}, options)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }() // it commits nothing
	t := newTally(count)
	var had [senders]int
	for range count {
		d, err := r.Next(ctx)
		if err != nil {
			return errors.Join(t.check(), err)
		}
		n, err := strconv.Atoi(strings.TrimPrefix(d.Property("KEYS"), keyPrefix))
		if err != nil || d.Tag() != tag || !bytes.Equal(d.Body, body) {
			n = -1
		} else if sender := n % senders; inOrder && n >= 0 {
			if n/senders != had[sender] {
				return fmt.Errorf("message %d of %s came out of its sender's order", n, topic)
			}
			had[sender]++
		}
		t.mark(n)
	}
	if caughtUp, err := r.CaughtUp(ctx); err != nil {
		return err
	} else if !caughtUp {
		return fmt.Errorf("%s has more than the %d messages that were sent", topic, count)
	}
	return t.check()
}

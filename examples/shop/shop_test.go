package main

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/apogee/apogee/apogeetest"
	"github.com/apogee/apogee/client"
)

type fixture struct {
	*testing.T
	shop   *Shop
	broker *apogeetest.Broker
	told   chan string
}

func open(t *testing.T, db Database) *fixture {
	f := &fixture{T: t, broker: apogeetest.Start(t), told: make(chan string, 16)}
	f.broker.CreateTopic("shop", 1) // so that news of one order proves that earlier events have been handled
	f.shop = &Shop{
		Name: "shop", PayWithin: 30 * time.Minute, DB: db, Ledger: new(client.MemoryLedger),
		Tell: func(order, news string) { f.told <- order + " " + news },
	}
	f.must(f.shop.Open(t.Context(), f.broker.Config()))
	t.Cleanup(func() { f.must(f.shop.Close()) })
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) hear(want string) {
	f.Helper()
	select {
	case got := <-f.told:
		if got != want {
			f.Fatalf("the news is %q, want %q", got, want)
		}
	case <-time.After(30 * time.Second):
		f.Fatalf("there is no news, want %q", want)
	}
}

func (f *fixture) place(order string) {
	f.Helper()
	f.must(f.shop.Place(f.Context(), order))
	f.hear(order + " invoiced")
}

func TestOnlyUnpaidOrdersAreCancelled(t *testing.T) {
	f := open(t, newMemory())
	f.place("prompt")
	f.place("late")
	f.broker.Advance(29 * time.Minute)
	f.must(f.shop.Pay(t.Context(), "prompt", "p1"))
	f.hear("prompt shipped")
	f.broker.Advance(time.Minute + time.Second)
	f.hear("late cancelled")
	f.must(f.shop.Pay(t.Context(), "late", "p2"))
	f.hear("late refunded p2")
}

func TestRepeatsChangeNothing(t *testing.T) {
	f := open(t, newMemory())
	f.place("a")
	if err := f.shop.Place(t.Context(), "a"); !errors.Is(err, ErrRefused) {
		t.Fatalf("placing it again gave %v", err)
	}
	for _, payment := range []string{"p1", "p1", "p2", "p2"} {
		f.must(f.shop.Pay(t.Context(), "a", payment))
	}
	f.hear("a shipped")
	f.hear("a refunded p2")
	f.place("b")
}

// silent is a database whose inserts time out, after or before they take effect.
type silent struct {
	*memory
	settled chan string
}

func (s silent) Insert(ctx context.Context, order, messageID string) error {
	if order == "stored" {
		return errors.Join(s.memory.Insert(ctx, order, messageID), os.ErrDeadlineExceeded)
	}
	return os.ErrDeadlineExceeded
}

func (s silent) Settle(ctx context.Context, messageID string) (bool, error) {
	defer func() { s.settled <- messageID }()
	return s.memory.Settle(ctx, messageID)
}

func TestTheBrokerAsksAboutOrdersInDoubt(t *testing.T) {
	db := silent{newMemory(), make(chan string, 16)}
	f := open(t, db)
	placeInDoubt := func(order string) (messageID string) {
		if err := f.shop.Place(t.Context(), order); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("placing %s gave %v", order, err)
		}
		f.broker.Advance(7 * time.Second)
		select {
		case messageID = <-db.settled:
		case <-time.After(30 * time.Second):
			t.Fatalf("the broker has not asked about %s", order)
		}
		return messageID
	}
	if err := db.memory.Insert(t.Context(), "lost", placeInDoubt("lost")); !errors.Is(err, ErrRefused) {
		t.Fatalf("an insert that came after its check gave %v", err)
	}
	placeInDoubt("stored")
	f.hear("stored invoiced")
}

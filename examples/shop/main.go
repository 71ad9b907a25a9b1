// Shop is a small service on Apogee's own client. It places an order in a transaction, cancels it
// by a timer unless it is paid, and handles each order's events in order and once.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/apogee/apogee/client"
)

func main() {
	payWithin := flag.Duration("pay-within", 3*time.Second, "how long an order may go unpaid; the tests give it 30m")
	flag.Parse()
	address := cmp.Or(os.Getenv("NAMESRV_ADDR"), "127.0.0.1:9876")
	if err := run(address, *payWithin); err != nil {
		log.Fatalf("%v\nIs Apogee running at %s? NAMESRV_ADDR names another address.", err, address)
	}
}

// run has one customer pay, and another not.
func run(address string, payWithin time.Duration) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), payWithin+time.Minute)
	defer cancel()
	told := make(chan string, 8)
	shop := &Shop{
		Name: "shop-" + rand.Text()[:6], PayWithin: payWithin, DB: newMemory(), Ledger: new(client.MemoryLedger),
		Tell: func(order, news string) { told <- order + ": " + news },
	}
	if err := shop.Open(ctx, client.Config{NameServers: address}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shop.Close()) }()
	for _, step := range []func() error{
		func() error { return shop.Place(ctx, "order-1") },
		func() error { return shop.Pay(ctx, "order-1", "payment-1") },
		func() error { return shop.Place(ctx, "order-2") },
		func() error { return nil }, // time passes
	} {
		if err := step(); err != nil {
			return err
		}
		select {
		case news := <-told:
			fmt.Println(news)
		case <-ctx.Done():
			return errors.New("the shop has no news")
		}
	}
	return nil
}

package remote

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// lookupTimeout leaves room for a name server that has just started, and waits for its brokers.
const lookupTimeout = 2 * time.Second

// An Answer is what one of several servers said.
type Answer[T any] struct {
	Address string
	Value   T
	Err     error
}

// AskAll asks several servers at once, and returns their answers in the same order.
func AskAll[T any](ctx context.Context, p *Pool, addresses []string, r Request) []Answer[T] {
	answers := make([]Answer[T], len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			answers[i].Address = address
			answers[i].Value, answers[i].Err = Ask[T](ctx, p, address, r)
		})
	}
	asking.Wait()
	return answers
}

// Brokers returns what each of the name servers that answer says of each broker name. They are
// independent, so one may know more than another.
func (p *Pool) Brokers(ctx context.Context, nameServers []string) (map[string][]wire.BrokerData, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	brokers := map[string][]wire.BrokerData{}
	var failures []error
	for _, answer := range AskAll[wire.ClusterInfo](ctx, p, nameServers, Request{Code: wire.GetClusterInfo}) {
		if answer.Err != nil {
			failures = append(failures, answer.Err)
		}
		for name, data := range answer.Value.Brokers {
			brokers[name] = append(brokers[name], data)
		}
	}
	if len(failures) == len(nameServers) {
		return nil, unanswered(failures)
	}
	return brokers, nil
}

// Addresses returns every address that name servers list for one broker name, the masters' first.
func Addresses(listings []wire.BrokerData) (addresses []string) {
	for _, masters := range []bool{true, false} {
		from := len(addresses)
		for _, listing := range listings {
			for id, address := range listing.Addresses {
				if (id == 0) == masters && !slices.Contains(addresses, address) {
					addresses = append(addresses, address)
				}
			}
		}
		slices.Sort(addresses[from:])
	}
	return addresses
}

func unanswered(failures []error) error {
	if len(failures) == 0 {
		return errors.New("no name server is known; give the address of one")
	}
	return fmt.Errorf("no name server answers; check their addresses: %w", errors.Join(failures...))
}

package cluster

import (
	"cmp"
	"context"

	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/store"
)

// Leader returns this copy's broker if it leads the group, or else the leader's address, or neither.
func (c *Copy) Leader() (here Broker, address string) {
	s, t := c.store.Load(), c.tenure.Load()
	if s == nil || t == nil || c.exiled.Load() {
		return nil, ""
	}
	if t.term != 0 && !t.ended.Load() && s.Replica().Leased() {
		return t.Broker, ""
	}
	if status := s.Replica().Status(); status.Leader != 0 && status.Leader != status.ID {
		address = c.mesh.Address(status.Leader)
	}
	return nil, address
}

// ApogeeMasters returns the address of the master of each group in a cluster or in all, or "", but for
// RocketMQ's groups. Only a master that is not among the known ones is asked which it is.
func (g *Groups) ApogeeMasters(ctx context.Context, cluster string, known map[string]string) (map[string]string, error) {
	brokers, err := g.Pool.Brokers(ctx, g.NameServers)
	masters := map[string]string{}
	for name, listings := range brokers {
		master := ""
		for _, listing := range listings {
			master = cmp.Or(master, listing.Addresses[0])
		}
		addresses := remote.Addresses(listings)
		if len(addresses) == 0 || cluster != "" && listings[0].Cluster != cluster {
			continue
		}
		if before, ours := known[name]; !ours || before != master {
			asking, cancel := context.WithTimeout(ctx, askTimeout)
			_, failure := g.Pool.Call(asking, addresses[0], call(statusCall, name, nil))
			if cancel(); failure != nil {
				continue
			}
		}
		masters[name] = master
	}
	return masters, err
}

// Space returns how much room this copy has, unless its data is not open.
func (c *Copy) Space() (store.Space, bool) {
	if s := c.store.Load(); s != nil {
		return s.Space(), true
	}
	return store.Space{}, false
}

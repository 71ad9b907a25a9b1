package brokerconf

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/apogee/apogee/internal/address"
	"github.com/apogee/apogee/internal/server"
)

const (
	dledgerMode    = "enableDLegerCommitLog"
	dledgerPeers   = "dLegerPeers"
	dledgerSelf    = "dLegerSelfId"
	controllerMode = "enableControllerMode"

	askForPeers = "add peers=host:listenPort,host:listenPort,... with every broker of this brokerName, the same in each file"
)

var voterKeys = []string{dledgerMode, dledgerPeers, dledgerSelf, controllerMode}

// findVoters gives c its peers if the file asks for automatic failover, and returns the entries
// that they came from.
func (f *File) findVoters(c *server.Config) (used []entry, err error) {
	dledger, err := f.enabled(dledgerMode)
	if err != nil {
		return nil, err
	}
	controller, err := f.enabled(controllerMode)
	switch {
	case err != nil:
		return nil, err
	case len(c.Peers) > 0:
		return nil, nil
	case controller != nil:
		return nil, fmt.Errorf("%s is true, but Apogee's brokers elect their master with no controller; %s", controller.source(), askForPeers)
	case dledger == nil:
		return nil, nil
	}
	peers, list, ok := f.other(dledgerPeers)
	if !ok {
		return nil, fmt.Errorf("%s is true, but there is no %s; %s", dledger.source(), dledgerPeers, askForPeers)
	}
	ids, hosts, err := parseDLedgerPeers(list)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; write it as n0-host:port;n1-host:port;n2-host:port", peers.source(), err)
	}
	self, id, _ := f.other(dledgerSelf)
	if !slices.Contains(ids, id) {
		return nil, fmt.Errorf("%s has no id %q; set %s to this broker's, one of %s", peers.source(), id, dledgerSelf, strings.Join(ids, ", "))
	}
	// The list has DLedger's ports, not the brokers'. Only separate hosts can be taken to share ours.
	if c.BrokerPort == 0 || repeats(hosts) {
		return nil, fmt.Errorf("%s does not tell each broker's listenPort, and they cannot all have this one; %s", peers.source(), askForPeers)
	}
	for _, host := range hosts {
		c.Peers = append(c.Peers, net.JoinHostPort(host, strconv.Itoa(c.BrokerPort)))
	}
	if c.Advertise == "" {
		c.Advertise = hosts[slices.Index(ids, id)]
	}
	return []entry{*dledger, peers, self}, nil
}

// enabled returns the entry of a switch that is on, or nil.
func (f *File) enabled(name string) (*entry, error) {
	e, value, ok := f.other(name)
	switch {
	case !ok || strings.EqualFold(value, "false"):
		return nil, nil
	case strings.EqualFold(value, "true"):
		return &e, nil
	}
	return nil, fmt.Errorf("%s is %q; it must be true or false", e.source(), value)
}

func parseDLedgerPeers(list string) (ids, hosts []string, err error) {
	for _, peer := range address.Fields(list) {
		id, at, _ := strings.Cut(peer, "-")
		host, port, err := address.Split(at)
		if err != nil || id == "" || port == "" {
			return nil, nil, fmt.Errorf("%q is not an id and an address", peer)
		} else if slices.Contains(ids, id) {
			return nil, nil, fmt.Errorf("the id %s is there twice", id)
		}
		ids, hosts = append(ids, id), append(hosts, host)
	}
	if len(ids) == 0 {
		return nil, nil, fmt.Errorf("%q names no broker", list)
	}
	return ids, hosts, nil
}

func repeats(hosts []string) bool {
	seen := map[string]bool{}
	for _, host := range hosts {
		if host = strings.ToLower(host); host == "localhost" {
			host = "127.0.0.1"
		}
		seen[host] = true
	}
	return len(seen) < len(hosts)
}

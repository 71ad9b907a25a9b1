package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/apogee/apogee/internal/address"
	"github.com/apogee/apogee/internal/server"
)

// configure completes c, to which flags are bound, from variables and the config file, and derives
// what is left unsaid. It looks up no name and writes no file.
func configure(flags *pflag.FlagSet, c *server.Config, log io.Writer) error {
	s := &settings{flags: flags, sources: map[string]string{}}
	file, err := s.fill(c.Role)
	if err != nil {
		return err
	}
	if c.Log, err = newLogger(flags, log); err != nil {
		return err
	}
	report, err := file.Complete(c)
	if err != nil {
		return err
	}
	if c.Role == server.Broker {
		if err := cmp.Or(s.settleNameServers(c), s.settlePlace(c)); err != nil {
			return err
		}
		s.settlePorts(c)
	}
	if err := cmp.Or(s.checkPeers(c), s.checkDataDir(c), s.settleHost(c)); err != nil {
		return err
	}
	for _, warning := range report.Warnings {
		c.Log.Warn(warning)
	}
	if len(report.NotNeeded) > 0 {
		c.Log.Info("these keys of the config file are not needed", "keys", strings.Join(report.NotNeeded, ","))
	}
	return nil
}

func (s *settings) settleNameServers(c *server.Config) error {
	// As in RocketMQ, its own variable gives way to the file.
	if len(c.NameServers) == 0 {
		s.flags.Lookup("namesrv-addr").Changed = false // an empty value names none
		if err := s.fromVariable("namesrv-addr", "NAMESRV_ADDR"); err != nil {
			return err
		}
	}
	if len(c.NameServers) == 0 {
		return errors.New("a broker needs a name server; give -n host:9876, namesrvAddr in the config file or NAMESRV_ADDR, " +
			"or run `apogee serve`, which has its own")
	}
	c.NameServers, _ = address.WithPorts(c.NameServers, address.NameServerPort)
	return nil
}

// settlePlace checks a broker's id against its role. RocketMQ gives any master the id 0, so a slave
// whose role was forgotten becomes a second master there.
func (s *settings) settlePlace(c *server.Config) error {
	switch usual := server.DefaultConfig(); {
	case len(c.Peers) > 0: // elections decide both
		c.BrokerID, c.BrokerRole = usual.BrokerID, usual.BrokerRole
	case c.BrokerRole == server.Slave && c.BrokerID <= 0:
		return fmt.Errorf("%s is SLAVE, but the broker's id is %d; give each slave of a master its own brokerId (--broker-id), from 1",
			s.source("broker-role"), c.BrokerID)
	case c.BrokerRole != server.Slave && c.BrokerID != 0:
		return fmt.Errorf("%s is %d, but the broker's role is %s, and a master's id is 0; make it 0, or set brokerRole (--broker-role) to SLAVE",
			s.source("broker-id"), c.BrokerID, c.BrokerRole)
	}
	return nil
}

// settlePorts moves a broker's other ports along with its own, so that brokers can share a machine
// on the strength of files that know nothing of those ports.
func (s *settings) settlePorts(c *server.Config) {
	const firstUnprivileged = 1024
	shift := c.BrokerPort - server.DefaultConfig().BrokerPort
	for flag, port := range map[string]*int{"grpc-port": &c.GRPCPort, "http-port": &c.HTTPPort} {
		if !s.flags.Changed(flag) {
			if *port += shift; *port < firstUnprivileged {
				*port = 0
			}
		}
	}
}

func (s *settings) checkPeers(c *server.Config) error {
	ownPort := c.NamesrvPort
	if c.Role == server.Broker {
		ownPort = c.BrokerPort
	}
	if _, repeated := address.WithPorts(c.Peers, ownPort); repeated != "" {
		return fmt.Errorf("%s names %s twice; list each node once, with its port if nodes share a host", s.source("peers"), repeated)
	}
	return nil
}

var windowsPath = regexp.MustCompile(`^[A-Za-z]:[\\/]`)

func (s *settings) checkDataDir(c *server.Config) error {
	if c.Role == server.NameServer {
		return nil
	} else if runtime.GOOS != "windows" && windowsPath.MatchString(c.DataDir) {
		return fmt.Errorf("%s is %s, a Windows path; name a directory of this machine", s.source("data-dir"), c.DataDir)
	}
	return refuseJavaStore(c.DataDir)
}

// settleHost listens widely if other machines are involved, and then asks for consent.
func (s *settings) settleHost(c *server.Config) error {
	reason := fmt.Sprintf("%s %s", s.source("host"), c.Host)
	if !s.flags.Changed("host") {
		if ip, err := netip.ParseAddr(c.Advertise); err == nil && ip.IsLoopback() {
			c.Host = c.Advertise // 127.0.0.2 does not reach a listener on 127.0.0.1
		}
		for _, other := range slices.Concat([]string{c.Advertise}, c.Peers, c.NameServers) {
			if host, _, err := address.Split(other); err == nil && !isLoopback(host) {
				c.Host, reason = "0.0.0.0", host+" is not a loopback address, so Apogee has to listen on 0.0.0.0, which"
				break
			}
		}
	}
	// The server checks a name, once it has looked it up.
	if ip, err := netip.ParseAddr(c.Host); err == nil && !ip.IsLoopback() && !c.Insecure && !c.Closed() {
		return fmt.Errorf("%s would let anyone who can reach it read, send and delete; %s", reason, server.HowToClose)
	}
	return nil
}

// isLoopback goes by the text, since a peer's name may not resolve until that peer is up.
func isLoopback(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback()
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	return host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// Package address reads lists of servers as people write them.
package address

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

var hostName = regexp.MustCompile(`^[\w.-]*[A-Za-z][\w.-]*$`)

// Split takes host or host:port apart, without looking anything up. The port may be "".
func Split(address string) (host, port string, err error) {
	if host, port, err = net.SplitHostPort(address); err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(address, "["), "]"), ""
	} else if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", "", fmt.Errorf("%q has no port from 1 to 65535 after its colon", address)
	}
	if ip, err := netip.ParseAddr(host); (err != nil || !zoneName.MatchString(ip.Zone())) && !hostName.MatchString(host) {
		return "", "", fmt.Errorf("%q is not host or host:port", address)
	}
	return host, port, nil
}

var zoneName = regexp.MustCompile(`^[\w.-]*$`)

// NameServerPort is the one that a name server's address has unless it says otherwise.
const NameServerPort = 9876

// List splits a list of host or host:port at its semicolons, commas and spaces.
func List(list string) ([]string, error) {
	addresses := Fields(list)
	for _, address := range addresses {
		if _, _, err := Split(address); err != nil {
			return nil, err
		}
	}
	return addresses, nil
}

// Fields is List with no check.
func Fields(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ';' || r == ',' || unicode.IsSpace(r) })
}

// WithPorts returns the distinct addresses as host:port, and one that was repeated, if any.
func WithPorts(addresses []string, usualPort int) (distinct []string, repeated string) {
	for _, address := range addresses {
		host, port, _ := Split(address) // List has checked it
		if address = net.JoinHostPort(host, cmp.Or(port, strconv.Itoa(usualPort))); slices.Contains(distinct, address) {
			repeated = address
		} else {
			distinct = append(distinct, address)
		}
	}
	return distinct, repeated
}

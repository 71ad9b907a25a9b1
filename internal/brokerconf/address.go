package brokerconf

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

var hostName = regexp.MustCompile(`^[\w.-]*[A-Za-z][\w.-]*$`)

// SplitAddress takes host or host:port apart, without looking anything up. The port may be "".
func SplitAddress(address string) (host, port string, err error) {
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

// Addresses splits a list of host or host:port at its semicolons, commas and spaces.
func Addresses(list string) ([]string, error) {
	addresses := fields(list)
	for _, address := range addresses {
		if _, _, err := SplitAddress(address); err != nil {
			return nil, err
		}
	}
	return addresses, nil
}

func fields(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ';' || r == ',' || unicode.IsSpace(r) })
}

package address

import (
	"net"
	"testing"
)

func FuzzAddresses(f *testing.F) {
	f.Add("localhost:9876; 127.0.0.1,[::1]:1,::1,[fe80::1%eth0]")
	f.Fuzz(func(t *testing.T, list string) {
		addresses, _ := List(list)
		for _, address := range addresses {
			host, _, _ := Split(address)
			if again, port, err := Split(net.JoinHostPort(host, "1")); err != nil || again != host || port != "1" {
				t.Errorf("the host %q of %q reads back as %q, %v", host, address, again, err)
			}
		}
	})
}

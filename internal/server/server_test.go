package server_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

func portOf(address string) int { return int(netip.MustParseAddrPort(address).Port()) }

func TestAStartThatCannotWorkSaysWhyAndWhatToDo(t *testing.T) {
	dir := t.TempDir()
	b := start(t, func(c *server.Config) { c.FS, c.DataDir = vfs.Default, dir })
	file := filepath.Join(dir, "a-file")
	want(t, "the error", os.WriteFile(file, nil, 0o600), nil)

	for _, tc := range []struct {
		change      func(*server.Config)
		cause, cure string
	}{
		{func(c *server.Config) { c.NamesrvPort = portOf(b.Namesrv) }, b.Namesrv + ", for the name server, is in use", "--namesrv-port"},
		{func(c *server.Config) { c.BrokerPort = portOf(b.Broker) }, "for the broker, is in use", "--broker-port"},
		{func(c *server.Config) { c.HTTPPort = portOf(b.HTTP) }, "in use", "--http-port"},
		{func(c *server.Config) { c.GRPCPort = 70000 }, "is 70000", "1 to 65535"},
		{func(c *server.Config) { c.FS, c.DataDir = vfs.Default, dir }, "locked by another", "--data-dir"},
		{func(c *server.Config) { c.FS, c.DataDir = vfs.Default, filepath.Join(file, "data") }, "cannot write", "--data-dir"},
		{func(c *server.Config) { c.Host = "0.0.0.0" }, "anyone who can reach it", "--insecure"},
		{func(c *server.Config) { c.TLSCert = file }, "--tls-key", "PEM"},
		{func(c *server.Config) { c.Flush = "never" }, `"never"`, "sync or async"},
		{func(c *server.Config) { c.Advertise = "0.0.0.0" }, "no client can connect", "host:port"},
		{func(c *server.Config) { c.Advertise = "127.0.0.1:x" }, "not a port", "host:port"},
		{func(c *server.Config) { c.BrokerName = "a;b" }, "cannot name", "letters"},
	} {
		config := testConfig(t)
		tc.change(&config)
		if _, err := server.Start(config); err == nil || !strings.Contains(err.Error(), tc.cause) || !strings.Contains(err.Error(), tc.cure) {
			t.Errorf("got %v, want an error with %q and %q", err, tc.cause, tc.cure)
		}
	}
	b.dial().send("orders", 0, "the first server is undisturbed").OK()
}

func TestThePortsAnswer(t *testing.T) {
	b := start(t)
	get := func(url string) *http.Response {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		response, err := new(http.Transport).RoundTrip(request)
		want(t, "the error", err, nil)
		_ = response.Body.Close()
		return response
	}
	want(t, "/healthz", get("http://"+b.HTTP+"/healthz").StatusCode, http.StatusOK) //nolint:bodyclose // get closes it

	vip := &client{wiretest.Dial(t, fmt.Sprint("127.0.0.1:", portOf(b.Broker)-2)), t}
	want(t, "the host in an id from the VIP port", vip.send("orders", 0, "x").OK().Fields["msgId"][:16], fmt.Sprintf("7F000001%08X", portOf(b.Broker)))
}

func TestTheAdvertisedAddressIsInRoutesAndRecords(t *testing.T) {
	b := start(t, func(c *server.Config) { c.Advertise = "127.0.0.9:30911" })
	c := b.dial()
	c.send("orders", 0, "x").OK()
	var route wire.Route
	b.route("orders").OK().JSON(&route)
	want(t, "the route", route.Brokers[0].Addresses[0], "127.0.0.9:30911")
	want(t, "the store host", c.readAll("orders", 0)[0].StoreHost.String(), "127.0.0.9:30911")
}

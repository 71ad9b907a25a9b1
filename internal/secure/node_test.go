package secure

import (
	"net"
	"strings"
	"testing"
	"testing/synctest"
)

func TestOnlyAnotherSecretIsBlamedOnTheSecret(t *testing.T) {
	open := func(secret string) *Ports {
		p, err := Open(Options{Secret: secret})
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	ours, theirs := open("sixteen bytes or more"), open("another cluster's secret")
	for name, tc := range map[string]struct {
		serve  func(*testing.T, net.Conn)
		saying string
	}{
		"another secret": {func(t *testing.T, c net.Conn) { _, _, _ = theirs.Accept(t.Context(), c) }, "APOGEE_CLUSTER_SECRET"},
		"frozen":         {func(*testing.T, net.Conn) {}, "check that it is running"},
		"stopping":       {func(_ *testing.T, c net.Conn) { _ = c.Close() }, "check that it is running"},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			go tc.serve(t, far)
			_, err := ours.AsNode(t.Context(), near)
			if err == nil || !strings.Contains(err.Error(), tc.saying) || strings.Contains(err.Error(), "SECRET") != (name == "another secret") {
				t.Errorf("%s: got %v, want only %q", name, err, tc.saying)
			}
		})
	}
}

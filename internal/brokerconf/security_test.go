package brokerconf

import (
	"slices"
	"testing"
)

func TestAccessControlAndTLSBetweenNodesNeedAClosedServer(t *testing.T) {
	for line, want := range map[string]int{"aclEnable=true": warned, "authorizationEnabled=true": warned, "useTLS=true": harmless, "tls.client.authServer=true": harmless} {
		c := aBroker()
		if c.Insecure = true; levelOf(line, c) != refused {
			t.Errorf("%s lets an open server start", line)
		}
		if c.Insecure, c.ClusterSecret = false, "sixteen bytes or more"; levelOf(line, c) != want {
			t.Errorf("%s: level %d when closed, want %d", line, levelOf(line, c), want)
		}
	}
}

func TestTLSKeysAreApplied(t *testing.T) {
	const text = "tls.server.mode=Enforcing\ntls.server.certPath=c\ntls.server.keyPath=k\n" +
		"tls.server.authClient=true\ntls.server.need.client.auth=require\ntls.server.trustCertPath=ca"
	c := aBroker()
	f, err := parse("f", text, c.Role, nil)
	if err != nil {
		t.Fatal(err)
	}
	report, err := f.Complete(c)
	want := []Setting{{"tls-cert", "c", "f:2: tls.server.certPath"}, {"tls-key", "k", "f:3: tls.server.keyPath"}}
	if err != nil || c.TLS != "required" || c.TLSClientCA != "ca" || !slices.Equal(f.Settings, want) || len(report.NotNeeded)+len(report.Warnings) > 0 {
		t.Errorf("%v: TLS %s, authorities %q, %v, %v", err, c.TLS, c.TLSClientCA, f.Settings, report)
	}
}

package cli

import (
	"bytes"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/apogeetest"
	"github.com/apogee/apogee/internal/server"
)

// closedShell acts as admin. It sets variables, so its test is not parallel.
func closedShell(t *testing.T, tls string) shell {
	c := server.DefaultConfig()
	c.NamesrvPort, c.BrokerPort, c.GRPCPort, c.HTTPPort = 0, 0, 0, 0
	c.FS, c.DataDir, c.SegmentBytes, c.Log = vfs.NewMem(), "data", 1<<20, slog.New(slog.DiscardHandler)
	c.AdminPassword, c.TLS = "the-admin's", tls
	running, err := server.Start(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := running.Close(); err != nil {
			t.Error(err)
		}
	})
	t.Setenv("APOGEE_ADMIN_PASSWORD", c.AdminPassword)
	return shell{t, &apogeetest.Broker{NameServer: running.Namesrv, HTTP: running.HTTP}}
}

func (s shell) become(name, password string) {
	s.Setenv("APOGEE_ACCESS_KEY", name)
	s.Setenv("APOGEE_SECRET_KEY", password)
}

func TestUserCommands(t *testing.T) {
	s := closedShell(t, "optional")
	password := regexp.MustCompile(`again: (\w+)`).FindStringSubmatch(s.operate(0, "user create shop --send-rate 50", "shop false false 50 0"))[1]
	s.operate(1, "user create shop", "exists")
	s.operate(0, "user create viewer --read-only", "* allow Get,List")
	s.operate(1, "user create both --read-only --super", "not both")
	s.operate(0, "user allow shop topic:orders pub", "Topic:orders allow Pub -")
	s.operate(0, "user allow shop Topic:orders Sub", "Topic:orders allow Pub,Sub -")
	s.operate(1, "user allow shop Topic:orders Get --from 10.0.0.0/8", "allow Pub,Sub from anywhere")
	s.operate(1, "user allow shop Topic:other Get --from=", "--from is empty")
	s.operate(1, "user deny shop Topic:orders Pub", "revoke")
	s.operate(0, "user deny shop Group:g All --from 10.0.0.0/8", "Group:g deny All 10.0.0.0/8")
	s.operate(0, "user revoke shop group:g", "shop false false 50 1")
	s.operate(1, "user revoke shop Group:g", "no such entry")
	s.operate(0, "user list", "shop false", "viewer false")

	s.become("shop", password)
	s.run("produce orders -m one")
	s.operate(1, "user list", "not an administrator")
	s.become("", "")
	s.operate(0, "user update shop --new-password --json", `"password": "`)
	s.become("shop", password)
	s.operate(1, "user show shop", "wrong")
	s.become("", "")

	root := rootCommand()
	root.SetArgs([]string{"user", "update", "shop", "--password-stdin", "--server", s.broker.HTTP})
	root.SetIn(strings.NewReader("from the input\r\n"))
	root.SetOut(new(bytes.Buffer))
	if err := root.Execute(); err != nil {
		t.Fatal(err)
	}
	s.become("shop", "from the input")
	s.operate(0, "user show shop", "Topic:orders")
	s.become("", "")
	s.operate(0, "user update shop --disabled", "shop false true")
	s.operate(1, "user delete shop", "--yes")
	s.operate(0, "user delete shop --yes", "shop is deleted")
	s.operate(1, "user show shop", "no user")
}

const plainACL = `globalWhiteRemoteAddresses: [10.10.103.*]
accounts:
- accessKey: shop
  secretKey: 0012345678
  defaultTopicPerm: DENY
  defaultGroupPerm: SUB
  topicPerms: [orders=PUB|SUB, audit = DENY, own=ANY]
- {accessKey: operator, secretKey: hunter2hunter2, admin: true}
- {accessKey: admin, secretKey: hunter2hunter2, admin: true}
`

func TestImport(t *testing.T) {
	s := closedShell(t, "optional")
	for _, slip := range [][3]string{
		{"secretKey: hunter2", "secretKey: *hunter2", "not YAML"},
		{"secretKey: hunter2", "secretKey:hunter2", "line 8"},
		{"admin: true", "admin: hunter2", "line 8"},
		{"operator", "hunter2 hunter2", "account 2: its accessKey"},
		{"operator", "shop", "accounts 1 and 2"},
		{"hunter2hunter2", "hunter", "account 2: secretKey"},
		{"own=ANY", "own=hunter2", "item 3 of topicPerms"},
		{"own=ANY", "o*=PUB", "item 3 of topicPerms"},
		{"own=ANY", "audit=PUB", "contradicts"},
		{"- {accessKey: admin", "---\n- {accessKey: admin", "more than one"},
	} {
		if said := s.operate(1, "user import "+s.file(strings.Replace(plainACL, slip[0], slip[1], 1)), slip[2]); strings.Contains(said, "hunter") {
			t.Errorf("a secret is shown: %s", said)
		}
	}
	command := "user import " + s.file("\ufeff"+strings.ReplaceAll(plainACL, "\n", "\r\n"))
	s.operate(0, command+" --dry-run", "shop: would be created")
	s.operate(0, "user list", "no user but admin")
	s.operate(0, command, "Whitelisted addresses are not", "admin is not imported", "operator true",
		"Group:* allow Sub - true", "Topic:* deny All - true", "Topic:audit deny All", "Topic:orders allow Pub,Sub", "Topic:own allow All")
	s.operate(0, command, "shop: exists")
	s.become("shop", "0012345678")
	s.run("produce orders -m one")
}

func TestCommandsOverTLS(t *testing.T) {
	s := closedShell(t, "required")
	s.operate(1, "user list", "add --tls")
	s.operate(1, "user list --tls", "--tls-skip-verify")
	s.operate(1, "user list --tls-cert c.pem", "both")
	s.operate(1, "user list --tls-ca "+s.file("text"), "no certificate")
	s.operate(0, "topic create orders --queues 1 --tls-skip-verify")
	t.Setenv("APOGEE_CLIENT_TLS_SKIP_VERIFY", "true")
	s.run("produce orders -m one")
	s.run("topic expand orders --queues 2")
	s.run("cluster status")
	s.run("bench --count 100")
	s.operate(0, "topic list", "orders - broker-a 2 1 ")
}

func TestAClosedServerSaysSoAndShowsNoSecret(t *testing.T) {
	if _, output := runServe(t, "admin-password=hunter2hunter2\ntls=required"); !strings.Contains(output, "users only, over TLS") || strings.Contains(output, "hunter") {
		t.Error(output)
	}
	refused := func(config string) {
		if status, output := runServe(t, config); status != 1 || strings.Contains(output, "hunter") {
			t.Errorf("%q: status %d, output %q", config, status, output)
		}
	}
	for _, config := range []string{"admin-password=hunter2 #2", "clusterSecret=hunter2${x}", "admin-password=\nhunter2", "admin-password=hunter", "admin-password hunter2\\u00"} {
		refused(config)
	}
	t.Setenv("APOGEE_CLUSTER_SECRET", "hunter2 #2")
	refused("")
}

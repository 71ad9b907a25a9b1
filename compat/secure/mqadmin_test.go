package secure

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/jvm"
)

// administer has mqadmin make a user, act as that user, and remove it.
func administer(t *testing.T, s *setting, failover func()) {
	run := startMQAdmin(t, s)
	expect := func(user, key, command, pattern string) string {
		t.Helper()
		printed := run(user, key, command)
		if !regexp.MustCompile(`(?s)` + pattern).MatchString(printed) {
			t.Errorf("as %s, %s prints nothing like %q:\n%.1500s", user, command, pattern, printed)
		}
		return printed
	}
	admin := func(command, pattern string) string {
		t.Helper()
		return expect("admin", adminPassword, command+" -c DefaultCluster", pattern)
	}
	const send = "sendMessage -t ledger -p entry"
	await := func(user, key, command, text string) {
		t.Helper()
		harness.Await(t, harness.Patience, func() error {
			if printed := run(user, key, command); !strings.Contains(printed, text) {
				return fmt.Errorf("%s prints:\n%.1500s", command, printed)
			}
			return nil
		})
	}
	awaitSend := func(key string) { t.Helper(); await("clerk", key, send, "SEND_OK") }
	s.createTopic(t, "ledger")
	await("admin", adminPassword, "topicRoute -t ledger", "brokerDatas") // a cold JVM can miss its own timeouts
	admin("createUser -u clerk -p "+password+" -t Normal", `create user to \S+ success`)
	admin("createAcl -s User:clerk -r Topic:ledger -a Pub,Sub -d Allow", `create acl to \S+ success`)
	awaitSend(password)
	if s.isCluster() {
		failover()
		awaitSend(password)
	}
	expect("clerk", password, "printMsg -t ledger", `BODY: entry`)
	expect("clerk", password, "createUser -c DefaultCluster -u friend -p "+password, `not an administrator`)
	expect("clerk", "not-the-password", "topicRoute -t ledger", wrongPassword)

	if printed := admin("getUser -u clerk", `clerk .*Normal +enable`) + admin("listUser", `clerk .*Normal +enable`); strings.Contains(printed, password) {
		t.Errorf("a password is shown:\n%s", printed)
	}
	admin("getAcl -s User:clerk", `User:clerk +Custom +Topic:ledger +\[Pub, Sub\] .*Allow`)
	admin("updateUser -u clerk -p another-password", `update user to \S+ success`)
	awaitSend("another-password")
	admin("updateAcl -s User:clerk -r Topic:ledger -a Sub -d Allow", `update acl to \S+ success`)
	admin("listAcl", `User:clerk +Custom +Topic:ledger +\[Sub\] .*Allow`)
	expect("clerk", "another-password", send, `may not Pub`)
	admin("deleteAcl -s User:clerk", `delete acl to \S+ success`)
	expect("clerk", "another-password", "topicRoute -t ledger", `may not`)
	admin("deleteUser -u clerk", `delete user to \S+ success`)
	expect("clerk", "another-password", "topicRoute -t ledger", wrongPassword)
}

// startMQAdmin returns a function that runs a command, with the credentials in tools.yml, and returns what it prints.
func startMQAdmin(t *testing.T, s *setting) func(user, key, command string) string {
	home := t.TempDir()
	must(t, os.Mkdir(filepath.Join(home, "conf"), 0o700))
	classpath, err := jvm.Classpath("5.5.1", "../mqadmin/driver")
	must(t, err)
	// Some commands fail if the name server that they pick is down.
	cmd := jvm.Command(home, s.entry.Namesrv(), "-Drocketmq.home.dir="+home, fmt.Sprint("-Dtls.enable=", s.tls), "-cp", classpath, "Driver")
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	kill, answers := func() { _ = cmd.Process.Kill() }, bufio.NewReader(out)
	t.Cleanup(func() {
		kill()
		_ = cmd.Wait()
	})
	return func(user, key, command string) string {
		t.Helper()
		defer time.AfterFunc(2*harness.Patience, kill).Stop()
		must(t, os.WriteFile(filepath.Join(home, "conf", "tools.yml"), fmt.Appendf(nil, "accessKey: %q\nsecretKey: %q\n", user, key), 0o600))
		_, err := fmt.Fprintln(in, command)
		must(t, err)
		printed, err := answers.ReadString(0)
		if err != nil {
			t.Fatalf("the JVM ended during %s:\n%s", command, printed)
		}
		return printed
	}
}

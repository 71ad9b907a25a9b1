//go:build linux

package deploy

import (
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/recipe"
)

func TestMutualBackupLosesANodeAndFailsNoSend(t *testing.T) {
	s := newSite(t).deploy(eachAtHome, "Mutual backup")
	contains(t, s.Follow(operations, "Status")[0], "broker-c  0   10.0.0.23:9876  10.0.0.23:10931  leader (home)  ok")
	app := s.NewApp(s.nameServers(), recipe.Eager...)
	app.Produce(topic, "plain", sendPause) // which creates the topic
	for _, group := range []string{"broker-a", "broker-b", "broker-c"} {
		app.AwaitSends(group, 20)
	}
	app.Consume(topic, "readers", "concurrently")
	s.On(nodeA).Kill()
	app.AwaitSends("broker-a", 50)
	s.On(nodeA).Restart()
	s.awaitRoles(eachAtHome)
	app.AwaitSends("broker-a", 20)
	app.Finish()
	app.WantNoFailure()
	app.AwaitAll()
}

func TestANodeIsReplacedAtAnotherAddress(t *testing.T) {
	s := newSite(t).deploy(eachAtHome, "Mutual backup")
	sent := s.newSender().send(60, primitive.SendOK)
	s.On(nodeC).Kill()
	s.Follow(operations, "Replacing a node")
	s.awaitRoles(strings.ReplaceAll(eachAtHome, "23", "24"))
	s.Variables = append(s.Variables, s.Real("NAMESRV_ADDR="+nodeD+":9876"))
	s.wantStoredOn(nodeA+" "+nodeB+" "+nodeD, sent)
}

func TestALoneBrokerBecomesAClusterWithItsData(t *testing.T) {
	s := newSite(t)
	s.Variables = append(s.Variables, s.Real("NAMESRV_ADDR="+nodeA+":9876"))
	s.Follow(operations, "From a lone broker to a cluster")
	s.AwaitHealthy()
	sent := s.newSender().send(20, primitive.SendOK)
	s.On(nodeA).Stop()
	s.deploy(eachAtHome, "Mutual backup")
	s.Run(recipe.Operator, "apogee cluster transfer "+nodeB+" --broker-name broker-a")
	s.wipe(nodeA)
	s.wantStoredOn(nodeB, sent)
}

func TestABackupOfOneNodeRestoresTheCluster(t *testing.T) {
	s := newSite(t).deploy(eachAtHome, "Mutual backup")
	sent := s.newSender().send(60, primitive.SendOK)
	s.awaitCopied()
	for _, printed := range s.Follow(operations, "Backups") {
		contains(t, printed, "backup is sound", "backup/groups/broker-b is sound", "backup/groups/broker-c is sound")
	}
	for _, node := range []string{nodeA, nodeB, nodeC} {
		s.wipe(node)
	}
	s.Follow(operations, "Restoring a backup")
	s.awaitRoles(eachAtHome)
	s.wantStoredOn(nodeA+" "+nodeB+" "+nodeC, sent, s.newSender().send(20, primitive.SendOK))
}

func TestClusterLocal(t *testing.T) {
	s := newSite(t)
	s.Variables = nil // it is on loopback, and the page gives it no credentials
	shift := freeShift(t)
	local := s.Start(recipe.Operator, fmt.Sprint(s.Command(setUp, "Try one", 0), " --port-shift ", shift))
	printed := func(pattern string, times int) (last string) {
		t.Helper()
		harness.Await(t, harness.Patience, func() error {
			if found := regexp.MustCompile(pattern).FindAllStringSubmatch(local.Log(), -1); len(found) >= times {
				last = found[len(found)-1][1]
				return nil
			}
			return fmt.Errorf("%q has not been printed %d times", pattern, times)
		})
		return last
	}
	s.Variables = []string{"NAMESRV_ADDR=" + printed(`name servers +(\S+)`, 1)}
	status := strings.Replace(s.Command(setUp, "Try one", 1), "9876", strconv.Itoa(9876+shift), 1)
	awaitWell := func() {
		t.Helper()
		harness.Await(t, harness.Patience, func() error {
			if table, _ := s.Try(recipe.Operator, status); strings.Count(table, " ok ") != 9 || strings.Count(table, "leader (home)") != 3 {
				pause()
				return fmt.Errorf("the status is:\n%s", table)
			}
			return nil
		})
	}
	awaitWell()
	again, err := s.Try(nodeA, fmt.Sprint("apogee cluster local --port-shift ", shift))
	if contains(t, again, "--port-shift"); err == nil || strings.Contains(again, "is ready") {
		t.Fatalf("a second cluster on the same ports ended with %v, and printed:\n%s", err, again)
	}
	sent := s.newSender().send(60, primitive.SendOK)

	process := func(times int) int {
		id, err := strconv.Atoi(printed(`node1 \| process (\d+)`, times))
		must(t, err)
		return id
	}
	must(t, syscall.Kill(process(1), syscall.SIGKILL))
	restarted := process(2)
	awaitWell()
	s.wantStored(sent)
	if local.Stop(); syscall.Kill(restarted, 0) == nil {
		t.Error("a node outlives the command")
	}
}

// freeShift returns a shift that takes the ports of apogee cluster local, 8081 to 11132, between
// the harness's and the kernel's ephemeral ones.
func freeShift(t *testing.T) int {
	t.Helper()
	const lowest, choices = 18000, 12 // each 300 above the last, as far as the nodes spread
	for _, i := range rand.Perm(choices) {
		shift := lowest + i*300
		if claim, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 9870+shift)); err == nil {
			t.Cleanup(func() { _ = claim.Close() })
			return shift
		}
	}
	t.Fatal("no free ports for a local cluster")
	return 0
}

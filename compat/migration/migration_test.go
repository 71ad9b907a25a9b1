//go:build linux && migration

// Package migration follows docs/migration.md, there and back, against Apache RocketMQ.
package migration

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/recipe"
)

const (
	page                   = "migration.md"
	oldMachine, newMachine = "10.0.0.1", "10.0.0.11"
	oldBroker, newBroker   = "broker-a", "broker-x"

	// The client's timers.
	routePoll = 30 * time.Second
	rebalance = 20 * time.Second
)

var eventKinds = []string{"plain", "level", "timer", "transaction", "retry"}

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestThereAndBack(t *testing.T) {
	site, began := recipe.NewSite(t), time.Now()
	note := func(what string) { t.Logf("%4.0f s: %s", time.Since(began).Seconds(), what) }
	rocketMQ := rocketMQOn(t, site)
	rocketMQ("start", "namesrv broker")
	for _, topic := range []string{"events", "orders"} {
		site.Run(recipe.Operator, "env NAMESRV_ADDR=10.0.0.1:9876 mqadmin updateTopic -c DefaultCluster -r 4 -w 4 -t "+topic)
	}
	app := site.NewApp("10.0.0.1:9876")
	app.Consume("events", "audit", "concurrently")
	app.Consume("orders", "billing", "orderly")
	app.AwaitQueues("events", 4)
	app.AwaitQueues("orders", 4)
	app.Produce("orders", "ordered", 20*time.Millisecond)
	for _, kind := range eventKinds {
		app.Produce("events", kind, 100*time.Millisecond)
	}
	app.AwaitSends(oldBroker, 100)
	// Only a poll shows clients what has become of a name server or a broker.
	outlastPoll := func(broker string) {
		time.Sleep(routePoll)
		app.AwaitSends(broker, 100)
		app.WantNoFailure()
	}

	note("joining")
	site.Follow(page, "1. Join")
	site.AwaitHealthy()
	site.Follow(page, "2. Create the topics and groups")
	figures, work := read(strings.Join(site.Follow(page, "4. Drain"), "\n"), oldBroker)
	for _, kind := range []string{"RMQ_SYS_TRANS_HALF_TOPIC", "timerCongestNum", "scheduleMessageOffset_3", "scheduleMessageOffset_4"} {
		if !strings.Contains(strings.Join(work, "\n"), kind) {
			t.Fatalf("the page's commands show no work in %s of a busy broker:\n%s", kind, strings.Join(figures, "\n"))
		}
	}
	note("moving the writes")
	app.Hold(oldBroker) // so that ordered keys have a backlog there as they move
	site.Follow(page, "3. Move the writes")
	time.Sleep(rebalance)
	app.Release()
	note("draining")
	drain(t, app, oldBroker, func() []string { return site.Follow(page, "4. Drain") })
	note("drained")
	site.Follow(page, "5. Open ordered topics to consumers")
	rocketMQ("stop", "namesrv broker")
	site.Follow(page, "7. Replace the name servers")
	site.AwaitHealthy()
	note("only Apogee runs")
	outlastPoll(newBroker)
	app.AwaitQueues("orders", 4)
	app.AwaitQueues("events", 4)

	note("going back")
	rocketMQ("start", "broker")
	harness.Await(t, harness.Patience, func() error {
		if status := site.Run(recipe.Operator, "apogee cluster status"); !strings.Contains(status, "rocketmq") {
			return fmt.Errorf("RocketMQ's broker is not with Apogee's name server:\n%s", status)
		}
		return nil
	})
	app.Hold(newBroker)
	site.Follow(page, "The way back", 0, 1)
	app.Release()
	note("draining")
	drain(t, app, newBroker, func() []string { return site.Follow(page, "The way back", 2) })
	note("drained")
	site.Follow(page, "The way back", 3)
	site.On(newMachine).Stop()
	site.On(oldMachine).Stop()
	rocketMQ("start", "namesrv")
	note("only RocketMQ runs")
	outlastPoll(oldBroker)

	app.Finish()
	app.WantNoFailure()
	app.AwaitAll()
	app.WantOrder()
	sent, got := app.Events()
	for _, kind := range append(eventKinds, "ordered") {
		other := func(e recipe.Event) bool { return e.Kind() != kind }
		sent, got := slices.DeleteFunc(slices.Clone(sent), other), slices.DeleteFunc(slices.Clone(got), other)
		t.Logf("%-11s %5d sent to RocketMQ, %5d to Apogee, %d consumed again", kind, recipe.Count(sent, oldBroker), recipe.Count(sent, newBroker), len(got)-len(sent))
		if recipe.Count(sent, newBroker) == 0 {
			t.Errorf("no %s message went to Apogee", kind)
		}
	}
}

// rocketMQOn returns a function that starts or stops RocketMQ's servers on the old machine.
func rocketMQOn(t *testing.T, site *recipe.Site) func(verb, servers string) {
	// RocketMQ opens its replication port on every address, where 10912 would be in Apogee's way.
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_ = free.Close()
	dir := site.Path(oldMachine, "rocketmq")
	script := func(verb, servers string) {
		t.Helper()
		args := []string{verb, dir}
		if verb == "start" {
			args = append(args, fmt.Sprint("haListenPort=", free.Addr().(*net.TCPAddr).Port), "mappedFileSizeCommitLog=67108864",
				// On a small, busy machine RocketMQ would refuse requests that had merely queued.
				"brokerFastFailureEnable=false", "osPageCacheBusyTimeOutMills=60000")
		}
		if _, err := harness.RocketMQScript([]string{"SERVERS=" + servers, "LOOPBACK=" + site.Real(oldMachine)}, args...); err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() { script("stop", "namesrv broker") })
	return script
}

// drain reads the commands' output as the page says to, and then checks that the page was right.
func drain(t *testing.T, app *recipe.App, broker string, look func() []string) {
	t.Helper()
	var before []string
	harness.Await(t, 5*time.Minute, func() error {
		offsets, work := read(strings.Join(look(), "\n"), broker)
		settled := len(offsets) > 0 && slices.Equal(offsets, before)
		if before = offsets; len(work) > 0 {
			t.Logf("%s still has %s", broker, strings.Join(work, "; "))
			before = nil
		} else if settled {
			return nil
		}
		return fmt.Errorf("%s has the work %q and the offsets %q", broker, work, offsets)
	})
	app.WantNoFailure()
	if left := recipe.Count(app.Unconsumed(), broker); left > 0 {
		t.Fatalf("%s seems drained, and holds %d messages that have not been consumed", broker, left)
	}
}

// read returns a broker's figures from what mqadmin has printed, and those among them that show work.
func read(printed, broker string) (figures, work []string) {
	for line := range strings.Lines(printed) {
		var done bool
		switch f := strings.Fields(line); {
		case len(f) > 5 && f[1] == broker: // topic, broker, queue, end, committed, diff
			line, done = strings.Join(f[:6], " "), f[5] == "0"
		case len(f) == 3 && (f[0] == "timerCongestNum" || f[0] == "timerOffsetBehind"):
			line, done = strings.Join(f, " "), f[2] == "0"
		case len(f) == 3 && strings.HasPrefix(f[0], "scheduleMessageOffset_"):
			delivered, end, _ := strings.Cut(f[2], ",")
			line, done = strings.Join(f, " "), delivered == end
		default:
			continue
		}
		if figures = append(figures, line); !done {
			work = append(work, line)
		}
	}
	return figures, work
}

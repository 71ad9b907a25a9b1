package namesrv_test

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/refusal"
)

var (
	eight    = namesrv.Queues{Read: 8, Write: 8, Perm: message.PermRead | message.PermWrite}
	template = namesrv.Queues{Read: 8, Write: 8, Perm: eight.Perm | message.PermInherit}
)

type fixture struct {
	*namesrv.Registry
	t     *testing.T
	clock *clock.Fake
	link  *namesrv.Link
}

func setUp(t *testing.T) fixture {
	c := clock.NewFake(time.Unix(1e9, 0))
	r := namesrv.New(c, slog.New(slog.DiscardHandler))
	t.Cleanup(r.Close)
	return fixture{r, t, c, r.NewLink()}
}

func broker(name string, id int64, host string) namesrv.Broker {
	return namesrv.Broker{Cluster: "east", Name: name, ID: id, Address: host + ":1"}
}

func registration(b namesrv.Broker, topics ...string) namesrv.Registration {
	reg := namesrv.Registration{Broker: b, ReplicationAddress: "ha-" + b.Address, Topics: map[string]namesrv.Queues{}}
	for _, topic := range topics {
		reg.Topics[topic] = eight
	}
	return reg
}

func (f fixture) register(reg namesrv.Registration) namesrv.Master {
	f.t.Helper()
	master, err := f.link.Register(reg)
	if err != nil {
		f.t.Fatal(err)
	}
	return master
}

func (f fixture) refuse(reg namesrv.Registration, kind refusal.Kind, phrase string) {
	f.t.Helper()
	if _, err := f.link.Register(reg); refusal.KindOf(err) != kind || !strings.Contains(err.Error(), phrase) {
		f.t.Errorf("registering %v: got %v, want a refusal of kind %d that says %q", reg.Broker, err, kind, phrase)
	}
}

// route spells each share as name[id=address ...]read/write/perm, and no route as "".
func (f fixture) route(topic string, lending namesrv.Lending) string {
	f.t.Helper()
	route, err := f.Route(topic, lending)
	if (len(route) == 0) != (refusal.KindOf(err) == refusal.NoTopic) {
		f.t.Errorf("%s: got %d shares and error %v", topic, len(route), err)
	}
	var shares []string
	for _, s := range route {
		var copies []string
		for _, id := range slices.Sorted(maps.Keys(s.Addresses)) {
			copies = append(copies, fmt.Sprintf("%d=%s", id, s.Addresses[id]))
		}
		shares = append(shares, fmt.Sprintf("%s%v%d/%d/%d", s.Name, copies, s.Read, s.Write, s.Perm))
	}
	return strings.Join(shares, " ")
}

func (f fixture) wantRoute(topic, want string) {
	f.t.Helper()
	if got := f.route(topic, namesrv.LendRetry); got != want {
		f.t.Errorf("the route of %s is %q, want %q", topic, got, want)
	}
}

func TestAttachedBrokerOwnsItsTopics(t *testing.T) {
	f := setUp(t)
	local := f.Attach(broker("a", 0, ""))
	local.PutTopic("T", eight)
	f.clock.Advance(365 * 24 * time.Hour)
	f.DeleteTopic("T", namesrv.AnyCluster)
	f.Unregister(broker("a", 0, ""))
	f.refuse(registration(broker("a", 0, "x")), refusal.Forbidden, "another brokerName")
	f.wantRoute("T", "a[0=:1]8/8/6")

	local.PutTopic("T", namesrv.Queues{Read: 2, Write: 1, Perm: message.PermRead})
	f.wantRoute("T", "a[0=:1]2/1/4")
	local.RemoveTopic("T")
	f.wantRoute("T", "")

	f.Attach(broker("a", 0, "next")).PutTopic("U", eight)
	local.PutTopic("T", eight)
	f.wantRoute("T", "")
	f.wantRoute("U", "a[0=next:1]8/8/6")
}

func TestLending(t *testing.T) {
	f := setUp(t)
	a, b := f.Attach(broker("a", 0, "a")), f.Attach(broker("b", 0, "b"))
	f.register(registration(broker("c", 1, "slave")))
	want := func(topic string, lending namesrv.Lending, want string) {
		t.Helper()
		if got := f.route(topic, lending); got != want {
			t.Errorf("%q with lending %d: got %q, want %q", topic, lending, got, want)
		}
	}
	want("T", namesrv.LendAny, "")
	want(message.TemplateTopic, namesrv.LendAny, "")
	want("%RETRY%g", namesrv.LendRetry, "a[0=a:1]1/1/6 b[0=b:1]1/1/6")

	b.PutTopic(message.TemplateTopic, template)
	want("T", namesrv.LendRetry, "")
	want("T", namesrv.LendAny, "b[0=b:1]4/4/6")
	want("%RETRY%g", namesrv.LendRetry, "b[0=b:1]1/1/6")
	want("%RETRY%g", namesrv.LendAny, "b[0=b:1]1/1/6")
	want(message.TemplateTopic, namesrv.LendAny, "b[0=b:1]8/8/7")
	for _, invalid := range []string{"", "a b", "%RETRY%", "%RETRY%a.b", strings.Repeat("x", message.MaxTopicName+1)} {
		want(invalid, namesrv.LendAny, "")
	}
	if topics := f.Topics(namesrv.AnyCluster); !slices.Equal(topics, []string{message.TemplateTopic}) {
		t.Errorf("lending left the topics %v", topics)
	}

	b.PutTopic(message.TemplateTopic, namesrv.Queues{Read: 2, Write: 2, Perm: template.Perm})
	want("T", namesrv.LendAny, "b[0=b:1]2/2/6")
	a.PutTopic("T", eight)
	want("T", namesrv.LendAny, "a[0=a:1]8/8/6")
}

func TestATopicThatSpreadsHasItsWholeRouteAtOnce(t *testing.T) {
	f := setUp(t)
	put := func(name string, step namesrv.Step, topics map[string]namesrv.Queues) {
		reg := registration(broker(name, 0, name))
		if step == namesrv.End {
			reg.Step = namesrv.Begin
			f.register(reg)
		}
		reg.Step, reg.Topics, reg.Siblings = step, topics, []string{"a", "b", "down"}
		f.register(reg)
	}
	fresh := namesrv.Queues{Read: 4, Write: 4, Perm: eight.Perm, Spreads: true}
	put("a", namesrv.End, map[string]namesrv.Queues{message.TemplateTopic: template, "old": fresh})
	put("b", namesrv.End, map[string]namesrv.Queues{message.TemplateTopic: template})
	put("apart", namesrv.End, map[string]namesrv.Queues{message.TemplateTopic: template})
	put("a", namesrv.Change, map[string]namesrv.Queues{"used": fresh, "set-up": eight})
	f.wantRoute("used", "a[0=a:1]4/4/6 b[0=b:1]4/4/6")
	f.wantRoute("set-up", "a[0=a:1]8/8/6")
	f.wantRoute("old", "a[0=a:1]4/4/6")
	f.clock.Advance(5 * time.Second)
	f.wantRoute("used", "a[0=a:1]4/4/6")
}

func TestMissingRouteNamesTheCure(t *testing.T) {
	f := setUp(t)
	want := func(topic, cure string) {
		t.Helper()
		_, err := f.Route(topic, namesrv.LendRetry)
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "No topic route info") || !strings.Contains(text, cure) || len(text) > 500 {
			t.Errorf("got %.600q, want a short refusal that says %q", text, cure)
		}
	}
	want("T", "no broker is registered")
	f.Attach(broker("a", 0, ""))
	want("T", "create the topic")
	want("a.b", "use only ASCII")
	want(strings.Repeat("x", 1<<20), "use 1 to 127")
}

func TestMastersAndSlaves(t *testing.T) {
	f := setUp(t)
	master, slave := registration(broker("a", 0, "m"), "T", "U"), registration(broker("a", 1, "s"), "T", "Stale")
	if first, second := f.register(slave), f.register(master); first != (namesrv.Master{}) || second != first {
		t.Errorf("a lone slave was told to follow %v, and a master %v", first, second)
	}
	if got := f.register(slave); got != (namesrv.Master{Address: "m:1", ReplicationAddress: "ha-m:1"}) {
		t.Errorf("the slave was told to follow %v", got)
	}
	f.wantRoute("T", "a[0=m:1 1=s:1]8/8/6")
	f.wantRoute("Stale", "")

	f.Unregister(master.Broker)
	f.wantRoute("T", "a[1=s:1]8/8/6")

	f.register(master)
	promoted := registration(broker("a", 0, "s"), "U")
	promoted.Version.State = 1
	f.register(promoted)
	f.refuse(master, refusal.Forbidden, "elected later")
	f.Unregister(master.Broker)
	f.wantRoute("T", "a[0=s:1]8/8/6")
}

func TestSilentBrokerExpires(t *testing.T) {
	for asked, lasts := range map[time.Duration]time.Duration{
		0: 120 * time.Second, 3 * time.Second: 3 * time.Second, 10 * time.Minute: 10 * time.Minute, 1 << 62: namesrv.MaxTimeout,
	} {
		f := setUp(t)
		reg := registration(broker("a", 0, "m"), "T")
		reg.Timeout = asked
		for _, speak := range []func(){func() { f.register(reg) }, func() { f.Heartbeat(reg.Broker) }, func() { f.register(reg) }} {
			speak()
			f.clock.Advance(lasts - 1)
			f.wantRoute("T", "a[0=m:1]8/8/6")
		}
		f.clock.Advance(1)
		f.Heartbeat(reg.Broker)
		f.wantRoute("T", "")
	}
}

func TestBrokerLeavesWithItsLatestLink(t *testing.T) {
	f := setUp(t)
	f.register(registration(broker("a", 0, "a"), "T"))
	f.register(registration(broker("b", 0, "b"), "T"))
	old := f.link
	f.link = f.NewLink()
	f.register(registration(broker("a", 0, "a")))
	old.Close()
	f.wantRoute("T", "a[0=a:1]8/8/6")
	f.link.Close()
	f.wantRoute("T", "")
}

func TestHeartbeatVouchesOnlyForAWholeTable(t *testing.T) {
	f := setUp(t)
	whole := registration(broker("a", 0, "m"), "T", "U")
	whole.Version.Counter = 7
	want := func(when string, want bool) {
		t.Helper()
		if v, known := f.Heartbeat(whole.Broker); known != want || known && v != whole.Version {
			t.Errorf("%s: got version %v and known %t, want known %t", when, v, known, want)
		}
	}
	want("before registering", false)
	f.register(registration(whole.Broker, "T"))
	want("after one change", false)
	f.register(whole)
	want("after the whole table", true)
	f.DeleteTopic("T", namesrv.AnyCluster)
	want("after a deletion", false)
	f.register(whole)
	f.wantRoute("T", "a[0=m:1]8/8/6")
}

func TestTopicsByCluster(t *testing.T) {
	f := setUp(t)
	west := registration(broker("b", 0, "b"), "T", "W")
	west.Cluster = "west"
	f.register(west)
	f.register(registration(broker("a", 0, "a"), "T", "E"))
	for cluster, want := range map[string][]string{namesrv.AnyCluster: {"E", "T", "W"}, "west": {"T", "W"}, "north": {}} {
		if got := f.Topics(cluster); !slices.Equal(got, want) {
			t.Errorf("cluster %q has %v, want %v", cluster, got, want)
		}
	}
	f.DeleteTopic("T", "west")
	f.wantRoute("T", "a[0=a:1]8/8/6")
}

func TestStoppedWritesLastUntilUndoneOrRestart(t *testing.T) {
	f := setUp(t)
	master := registration(broker("a", 0, "m"), "T", "U")
	master.Topics["U"] = namesrv.Queues{Read: 1, Write: 1, Perm: message.PermRead}
	f.register(master)
	f.register(registration(broker("a", 1, "s")))
	if n, none := f.SetWritable("a", false), f.SetWritable("nobody", false); n != 2 || none != 0 {
		t.Errorf("counted %d and %d topics, want 2 and 0", n, none)
	}
	f.register(master)
	f.wantRoute("T", "a[0=m:1 1=s:1]8/8/4")
	f.wantRoute("%RETRY%g", "a[0=m:1 1=s:1]1/1/4")

	f.SetWritable("a", true)
	f.wantRoute("T", "a[0=m:1 1=s:1]8/8/6")
	f.wantRoute("U", "a[0=m:1 1=s:1]1/1/4")

	f.SetWritable("a", false)
	f.Unregister(master.Broker)
	f.register(master)
	f.wantRoute("T", "a[0=m:1 1=s:1]8/8/6")
}

func TestInvalidRegistrations(t *testing.T) {
	f := setUp(t)
	long := strings.Repeat("x", namesrv.MaxNameBytes+1)
	f.refuse(registration(broker(long, 0, "m")), refusal.Invalid, "broker name")
	f.refuse(registration(broker("a", 0, "m"), "T", long), refusal.Invalid, "topic name")
	f.refuse(registration(broker("a", -1, "m")), refusal.Invalid, "broker id")
	for _, address := range []string{":1", "m", "1", "m:", "m:0", "m:65536", "m,n:1", `m":1`, "m :1"} {
		f.refuse(registration(namesrv.Broker{Cluster: "c", Name: "a", Address: address}), refusal.Invalid, "host:port")
	}
	f.register(registration(broker("a", 0, "[::1]"), "T"))
	f.register(registration(broker("a", 1, "0:0:0:0:0:0:0:1")))
	f.Close()
	f.refuse(registration(broker("a", 0, "m"), "T"), refusal.Unavailable, "stopping")
	f.wantRoute("T", "")
}

func TestLimitOnBrokers(t *testing.T) {
	f := setUp(t)
	for i := range namesrv.MaxBrokers {
		f.register(registration(broker(fmt.Sprint(i), 0, "m")))
	}
	f.refuse(registration(broker("0", 1, "s")), refusal.Forbidden, "its limit")
	f.register(registration(broker("0", 0, "m")))
	f.register(registration(broker("0", 0, "moved")))
	f.Unregister(broker("1", 0, "m"))
	f.register(registration(broker("0", 1, "s")))
}

func TestLimitOnTopics(t *testing.T) {
	f := setUp(t)
	const brokers = 50
	reg := registration(namesrv.Broker{})
	for i := range namesrv.MaxTopics / brokers {
		reg.Topics[fmt.Sprint(i)] = eight
	}
	for i := range brokers {
		reg.Broker = broker(fmt.Sprint(i), 0, "m")
		f.register(reg)
	}
	f.register(reg)
	f.refuse(registration(reg.Broker, "T"), refusal.Forbidden, "delete unused topics")
	f.wantRoute("T", "")
	f.DeleteTopic("0", namesrv.AnyCluster)
	f.register(registration(reg.Broker, "T"))
}

func TestRouteHoldsDuringOtherChanges(t *testing.T) {
	f := setUp(t)
	local := f.Attach(broker("a", 0, ""))
	local.PutTopic("T", eight)
	var wg sync.WaitGroup
	for _, step := range []func(){
		func() { local.PutTopic("U", eight); local.RemoveTopic("U") },
		func() { _, _ = f.link.Register(registration(broker("b", 0, "b"), "U")); f.link.Close() },
		func() { f.clock.Advance(time.Hour) },
		func() { f.DeleteTopic("T", namesrv.AnyCluster); f.Topics(namesrv.AnyCluster); f.Groups() },
		func() { f.wantRoute("T", "a[0=:1]8/8/6") },
	} {
		wg.Go(func() {
			for range 500 {
				step()
			}
		})
	}
	wg.Wait()
}

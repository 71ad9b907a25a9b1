package namesrv_test

import (
	"fmt"
	"testing"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/refusal"
)

// A voter is an Apogee broker's connection, and the registration that it sends next.
type voter struct {
	fixture
	reg namesrv.Registration
}

func (f fixture) voter(name, host string, topics ...string) *voter {
	f.link = f.NewLink()
	v := &voter{f, registration(broker(name, 0, host), topics...)}
	v.reg.Relays = true
	return v
}

func (v *voter) next(step namesrv.Step, id, term int64) namesrv.Registration {
	v.reg.Step, v.reg.ID, v.reg.Version.State = step, id, term
	v.reg.Version.Counter++
	reg := v.reg
	if step != namesrv.End {
		reg.Topics = nil
	}
	return reg
}

func (v *voter) join(id, term int64) *voter {
	v.t.Helper()
	v.register(v.next(namesrv.Begin, id, term))
	v.register(v.next(namesrv.End, id, term))
	return v
}

func (v *voter) become(id, term int64) {
	v.t.Helper()
	v.register(v.next(namesrv.Change, id, term))
}

func TestTableReplacesTheLastAtItsEnd(t *testing.T) {
	f := setUp(t)
	v := f.voter("a", "x", "Old", "Kept").join(0, 1)
	v.register(v.next(namesrv.Begin, 0, 1))
	more := v.next(namesrv.More, 0, 1)
	more.Topics = map[string]namesrv.Queues{"New": eight}
	v.register(more)
	f.wantRoute("Old", "a[0=x:1]8/8/6")
	f.wantRoute("New", "")

	delete(v.reg.Topics, "Old")
	v.register(v.next(namesrv.End, 0, 1))
	f.wantRoute("Old", "")
	f.wantRoute("New", "a[0=x:1]8/8/6")
	f.wantRoute("Kept", "a[0=x:1]8/8/6")
	v.refuse(v.next(namesrv.End, 0, 1), refusal.Invalid, "from the beginning")

	successor := f.voter("a", "y")
	successor.register(successor.next(namesrv.Begin, 0, 2))
	f.wantRoute("Kept", "a[0=x:1]8/8/6")
}

func TestChangeNeedsAndKeepsAWholeTable(t *testing.T) {
	f := setUp(t)
	v := f.voter("a", "x", "T", "U")
	v.refuse(v.next(namesrv.Change, 0, 1), refusal.NotFound, "register all")
	change := v.join(0, 1).next(namesrv.Change, 0, 1)
	change.Topics, change.Removed = map[string]namesrv.Queues{"V": eight}, []string{"T"}
	v.register(change)
	f.wantRoute("T", "")
	f.wantRoute("V", "a[0=x:1]8/8/6")
	if version, known := f.Heartbeat(change.Broker); !known || version != change.Version {
		t.Errorf("after a change of one topic: got version %v, known %t", version, known)
	}
	f.DeleteTopic("U", namesrv.AnyCluster)
	v.become(0, 2)
	if _, known := f.Heartbeat(change.Broker); known {
		t.Error("a change hid that a topic was deleted here")
	}
}

func TestFailoverKeepsAMasterInTheRoute(t *testing.T) {
	f := setUp(t)
	x, y, z := f.voter("a", "x", "T").join(0, 1), f.voter("a", "y", "T").join(2, 1), f.voter("a", "z", "T").join(3, 1)
	learner := f.voter("a", "l")
	learner.reg.Relays = false
	learner.join(1, 1)
	x.link.Close()
	f.wantRoute("T", "a[0=y:1 1=l:1 3=z:1]8/8/6")
	f.wantRoute("%RETRY%g", "a[0=y:1 1=l:1 3=z:1]1/1/6")
	if master, ok := f.Groups()[0].Addresses[0]; ok {
		t.Errorf("the cluster's listing calls %s the master", master)
	}
	z.become(3, 2)
	f.wantRoute("T", "a[0=z:1 1=l:1 2=y:1]8/8/6")
	y.become(0, 3)
	f.wantRoute("T", "a[0=y:1 1=l:1 3=z:1]8/8/6")
	z.link.Close()
	y.reg.Relays = false
	learner.link.Close()
	y.become(2, 3)
	f.wantRoute("T", "a[2=y:1]8/8/6")
}

func TestDeposedLeaderIsRefused(t *testing.T) {
	f := setUp(t)
	old, successor := f.voter("a", "x", "Stale").join(0, 1), f.voter("a", "y", "T").join(2, 1)
	successor.become(2, 2)
	old.become(0, 1) // it is the master until another is
	old.register(old.next(namesrv.Begin, 0, 1))
	successor.become(0, 2)
	old.refuse(old.next(namesrv.End, 0, 1), refusal.Forbidden, "elected later")
	old.refuse(old.next(namesrv.Change, 0, 1), refusal.NotFound, "register all")
	successor.become(2, 2)
	old.refuse(old.next(namesrv.Begin, 0, 1), refusal.Forbidden, "elected later")
	f.wantRoute("Stale", "")
	old.join(1, 1)
	old.refuse(old.next(namesrv.Change, 0, 1), refusal.Forbidden, "elected later")
	f.wantRoute("T", "a[0=y:1 1=x:1]8/8/6")
}

func TestOldConnectionCannotUndoTheNew(t *testing.T) {
	f := setUp(t)
	v := f.voter("a", "x", "T").join(0, 5)
	v.register(v.next(namesrv.Begin, 0, 5))
	old, lateEnd, lateChange := v.fixture, v.next(namesrv.End, 0, 5), v.next(namesrv.Change, 0, 5)
	v.link, v.reg.Relays = f.NewLink(), false
	v.join(1, 5)
	old.refuse(lateEnd, refusal.Forbidden, "later registration")
	old.refuse(lateChange, refusal.NotFound, "this connection")
	old.link.Close()
	f.wantRoute("T", "a[1=x:1]8/8/6")

	restarted := f.voter("a", "x", "T")
	restarted.reg.Version.Timestamp = 1
	restarted.refuse(restarted.next(namesrv.Begin, 0, 4), refusal.Forbidden, "later registration")
	restarted.join(0, 5)
	f.wantRoute("T", "a[0=x:1]8/8/6")
}

func TestOrderOutlastsABrokerName(t *testing.T) {
	f := setUp(t)
	ordered := namesrv.Queues{Read: 2, Write: 2, Perm: eight.Perm, Order: true}
	start := func(name string, id int64, topics ...string) *voter {
		v := f.voter(name, fmt.Sprint(name, id), "Plain", message.TemplateTopic)
		for _, topic := range topics {
			v.reg.Topics[topic] = ordered
		}
		return v.join(id, 1)
	}
	want := func(topic, want string) {
		t.Helper()
		route, _ := f.Route(topic, namesrv.LendRetry)
		if got := f.OrderConf(topic, route); got != want {
			t.Errorf("%s is ordered over %q, want %q", topic, got, want)
		}
	}
	master, lagging := start("a", 0, "T", "U", "V", "Alone"), start("a", 1, "V")
	start("b", 0, "T", "U", "V")
	master.link.Close()
	want("T", "a:2;b:2")
	want("V", "a:2;b:2")
	removal := lagging.next(namesrv.Change, 1, 1)
	removal.Removed = []string{"V"}
	lagging.register(removal)
	lagging.link.Close()
	want("T", "a:2;b:2")
	want("V", "b:2")
	want("Plain", "")
	f.wantRoute("T", "b[0=b0:1]2/2/6")
	if lent := f.route("Alone", namesrv.LendAny); lent != "" {
		t.Errorf("a topic whose broker is down was lent %s", lent)
	}

	f.DeleteTopic("U", "west")
	want("U", "a:2;b:2")
	f.DeleteTopic("U", "east")
	want("U", "")
	master = start("a", 0, "U")
	want("T", "b:2")
	f.SetWritable("a", false)
	master.link.Close()
	want("U", "")

	start("c:d", 0, "Odd")
	want("Odd", "")
}

func TestLimitOnAbsentTopics(t *testing.T) {
	f := setUp(t)
	v := f.voter("a", "x")
	for i := range namesrv.MaxAbsentTopics + 10 {
		v.reg.Topics[fmt.Sprint(i)] = namesrv.Queues{Write: 1, Perm: eight.Perm, Order: true}
	}
	v.join(0, 1).link.Close()
	kept := 0
	for topic := range v.reg.Topics {
		if f.OrderConf(topic, nil) != "" {
			kept++
		}
	}
	if kept != namesrv.MaxAbsentTopics {
		t.Errorf("kept %d topics, want %d", kept, namesrv.MaxAbsentTopics)
	}
}

func TestLimitOnArrivingTopics(t *testing.T) {
	f := setUp(t)
	topics := map[string]namesrv.Queues{}
	for i := range namesrv.MaxTopics / 10 {
		topics[fmt.Sprint(i)] = eight
	}
	begin := func(v *voter) namesrv.Registration {
		reg := v.next(namesrv.Begin, 0, 1)
		reg.Topics = topics
		return reg
	}
	var v *voter
	for i := range 10 {
		v = f.voter(fmt.Sprint(i), "x")
		v.register(begin(v))
	}
	v.register(begin(v))
	surplus := f.voter("surplus", "x")
	surplus.refuse(begin(surplus), refusal.Forbidden, "limit")
	v.link.Close()
	surplus.register(begin(surplus))
}

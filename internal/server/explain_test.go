package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

// explains checks a group's causes, and facts about the first finding.
func (b browser) explains(group, causes string, facts ...string) answer {
	b.t.Helper()
	all := []string{"findings.*.cause=" + causes}
	for _, fact := range facts {
		all = append(all, "findings.0."+fact)
	}
	return b.api("GET /groups/" + group + "/explanation").has(all...)
}

// A billing is that group on the topic "orders". Its member "one" has asked where to start.
type billing struct {
	*broker
	browser
	one *client
}

func startBilling(t *testing.T, queues int, tags string) billing {
	b := start(t)
	g := billing{b, b.browser(), b.dial()}
	g.one.createTopic("orders", queues)
	g.one.heartbeat("one", pushConsumer("billing", "orders", tags))
	for queue := range queues {
		g.one.commit("billing", "orders", queue, 0)
	}
	return g
}

func (g billing) wait(seconds int) { g.clock.Advance(time.Duration(seconds) * time.Second) }

func (g billing) is(causes string, facts ...string) answer {
	g.broker.t.Helper()
	return g.explains("billing", causes, facts...)
}

// put sends a message whose id and tag are its body.
func (c *client) put(queue int, bodies ...string) {
	c.t.Helper()
	for _, body := range bodies {
		c.send("orders", queue, body, message.UniqueID, body, message.Tags, body).OK()
	}
}

func (c *client) take(queue int, offset int64) { c.pull("orders", queue, offset, asPushed) }

// second returns the time so long after the fake clock's start.
func second(n int) string { return fmt.Sprintf("2027-03-01T12:%02d:%02dZ", n/60, n%60) }

func TestExplainingABlockedHandler(t *testing.T) {
	g := startBilling(t, 2, "fine || stuck")
	g.wait(1)
	g.one.put(1, "fine", "unwanted", "stuck", "fine")
	g.one.take(1, 0)
	g.wait(2)
	g.one.commit("billing", "orders", 1, 1)
	g.wait(14)
	g.is("")
	for range 10 { // it pulls no more, for longer than a pull is remembered
		g.wait(30)
		g.one.heartbeat("one", pushConsumer("billing", "orders", "fine || stuck"))
		g.one.commit("billing", "orders", 1, 1)
		g.is("message-unfinished", "place.queue=1", "message.id=stuck", "message.offset=2", "message.body=stuck", "client=one", "since="+second(3))
	}
	g.api("GET /groups/billing/explanation?topic=order").says(404, "order")
	g.one.commit("billing", "orders", 1, 4)
	g.is("")
}

func TestExplainingAGroupWithNoMember(t *testing.T) {
	g := startBilling(t, 1, "*")
	g.one.put(0, "a")
	g.one.take(0, 0)
	g.wait(5)
	g.one.Call(wire.UnregisterClient, fields{"clientID": "one", "consumerGroup": "billing"}, nil).OK() // its process goes on
	g.wait(1)
	g.is("no-member", "since="+second(5))
	g.api("GET /trace?key=a").has("stories.0.groups.*.state=waiting")
	g.one.commit("billing", "orders", 0, 1)
	g.is("")
	g.wait(1)
	g.one.put(0, "b")
	g.is("no-member", "since="+second(7))
}

func TestExplainingMembersThatDisagree(t *testing.T) {
	g := startBilling(t, 2, "a")
	two := g.dial()
	g.wait(3)
	two.heartbeat("two", pushConsumer("billing", "orders", "b"))
	g.wait(3)
	two.heartbeat("two", pushConsumer("billing", "orders", "b"))
	g.is("subscription-conflict", "topic=orders", "clients.*.id=one two", "clients.*.subscriptions.orders=a b", "since="+second(3))

	g.one.lock("billing", "one", 0) // so what the other wants cannot be passed on
	g.one.put(0, "b")
	g.one.take(0, 0)
	g.wait(15)
	g.is("subscription-conflict queue-not-read").has("findings.1.message.id=b", "findings.1.client=one")
	g.one.commit("billing", "orders", 0, 1)

	two.heartbeat("two", pushConsumer("billing", "refunds", "a"))
	g.is("subscription-conflict", "clients.*.id=two one", "topic=refunds")
	two.heartbeat("one", pushConsumer("billing", "orders", "a"))
	g.is("duplicate-client-id", "client=one", "clients.#=2", "since="+second(21))
}

func TestExplainingWhatAnOperatorOrAFilterForbids(t *testing.T) {
	g := startBilling(t, 1, "*")
	g.one.put(0, "a")
	g.api("PATCH /groups/billing", `{"paused":true}`).has()
	g.is("paused")
	g.api("PATCH /groups/billing", `{"paused":false}`).has()

	g.api("PATCH /topics/orders", `{"readable":false}`).has()
	g.is("topic-not-readable", "topic=orders", "since="+second(0))
	g.dial().heartbeat("new", pushConsumer("audit", "orders", "*")) // its route has no queue to ask about
	g.explains("audit", "topic-not-readable", "topic=orders")
	g.api("PATCH /topics/orders", `{"readable":true}`).has()

	bad := pushConsumer("billing", "orders", "amount >")
	bad.Subscriptions[0].Language = "SQL92"
	g.one.heartbeat("one", bad)
	g.wait(15)
	g.is("bad-filter", "topic=orders", "client=one")

	g.one.heartbeat("one", pushConsumer("billing", "refunds", "*"))
	g.is("")
	g.wait(15)
	g.is("not-subscribed", "topic=orders")
}

func TestExplainingALock(t *testing.T) {
	g := startBilling(t, 2, "*")
	killed := g.dial()
	killed.heartbeat("killed", pushConsumer("billing", "orders", "*"))
	killed.lock("billing", "killed", 1)
	g.wait(1)
	g.one.put(1, "a")
	g.wait(15)
	g.is("lock-held", "place.queue=1", "client=killed").says(200, "not reading it")
	killed.take(1, 0)
	killed.hangUp(g.broker)
	g.is("lock-held", "place.queue=1", "message.id=a", "client=killed", "since="+second(16), "until="+second(60)).says(200, "not connected", "44s")
	g.wait(45)
	g.one.lock("billing", "one", 1)
	g.one.take(1, 0)
	g.one.commit("billing", "orders", 1, 1)
	g.is("")
}

func TestExplainingAQueueHeldAfterGrowth(t *testing.T) {
	g := startBilling(t, 1, "*")
	g.one.lock("billing", "one", 0)
	g.one.put(0, "old")
	g.one.take(0, 0)
	g.one.createTopic("orders", 2)
	g.wait(65)
	g.one.cutDone(1)
	g.one.lock("billing", "one", 0, 1)
	g.one.commit("billing", "orders", 1, 0)
	g.one.take(1, 0)
	g.wait(15)
	g.is("message-unfinished held-after-growth", "message.id=old").has("findings.1.place.queue=1", "findings.1.message.offset=0", "findings.1.client=one", "findings.1.since="+second(65))
}

func TestExplainingAQueueThatIsNotRead(t *testing.T) {
	g := startBilling(t, 1500, "*")
	g.one.put(1400, "a")
	g.wait(15)
	g.is("queue-not-read", "place.queue=1400", "message.id=a", "client=", "since="+second(0))
	g.one.take(1400, 0)
	g.one.commit("billing", "orders", 1400, 1)
	g.one.put(1400, "b")
	g.wait(15)
	g.is("queue-not-read", "message.id=b", "client=one", "since="+second(15)).says(200, "stopped pulling")
	g.one.Call(wire.UpdateTopic, with(topicFields("orders", 1500), fields{"readQueueNums": 2}), nil).OK()
	g.is("queue-not-read", "place.queue=1400").says(200, "2 read queues")
}

func TestExplainingAGroupThatIsOnlySlow(t *testing.T) {
	g := startBilling(t, 2, "*")
	g.one.fill("orders", 0, 10)
	g.one.fill("orders", 1, 10)
	g.one.take(0, 0) // it reads the other from a slave, so only its commits are seen
	for done := range int64(6) {
		g.wait(5)
		g.one.commit("billing", "orders", 0, done+1)
		g.one.commit("billing", "orders", 1, done+1)
	}
	g.is("behind", "topic=orders", "since="+second(0)).says(200, "30s behind")
	g.wait(20)
	g.api("POST /groups/billing/reset", `{"topic":"orders","to":"first"}`).has()
	g.is("behind")
}

func TestNoAlarmForAGroupThatIsIdleOrBusy(t *testing.T) {
	g := startBilling(t, 1, "*")
	g.one.take(0, 0)
	g.wait(40)
	g.is("")
	for sent := range int64(40) {
		g.one.put(0, fmt.Sprint(sent))
		g.is("")
		g.one.take(0, sent)
		if g.wait(1); sent%5 == 4 {
			g.one.commit("billing", "orders", 0, sent)
		}
	}
}

func TestNoAlarmForWhatAGroupDoesNotWant(t *testing.T) {
	g := startBilling(t, 1, "paid")
	g.one.put(0, "placed")
	g.one.sendBack(g.one.readAll("orders", 0)[0], fields{"group": "audit", "delayLevel": -1})
	g.one.take(0, 0)
	g.wait(20) // its long poll and its next commit
	g.is("")
	g.one.put(0, "paid")
	g.one.take(0, 1)
	g.is("")

	g.one.heartbeat("one", pushConsumer("billing", "orders", "*"))
	g.one.commit("billing", "orders", 0, 2)
	g.api("POST /groups/audit/dead-letters/redrive", "{}").says(200, `"redriven"`)
	g.one.take(0, 2)
	g.wait(20)
	g.is("")
}

func TestNoAlarmForBroadcasters(t *testing.T) {
	g := startBilling(t, 1, "*") // which leaves it offsets
	for id, tags := range map[string]string{"one": "*", "two": "a"} {
		c, broadcaster := map[string]*client{"one": g.one, "two": g.dial()}[id], pushConsumer("billing", "orders", tags)
		broadcaster.Model = wire.Broadcasting
		c.heartbeat(id, broadcaster)
		c.put(0, "a")
		c.take(0, 0)
	}
	g.wait(60)
	g.is("")
}

func TestExplainingPullConsumers(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	c.createTopic("orders", 1)
	c.commit("readers", "orders", 0, 0)
	c.offset("own-offsets", "orders", 0)
	c.put(0, "placed")
	c.pull("orders", 0, 0, fields{"subscription": "paid"})
	c.pull("orders", 0, 0, fields{"consumerGroup": "own-offsets"})
	b.clock.Advance(20 * time.Second)
	h.explains("readers", "") // with no heartbeat
	h.explains("own-offsets", "")

	listing := pushConsumer("readers", "orders", "*") // whatever its pulls ask for
	listing.Style = "CONSUME_ACTIVELY"
	c.heartbeat("one", listing)
	b.dial().heartbeat("two", wire.ConsumerData{Group: "readers", Style: listing.Style})
	h.explains("readers", "")
	c.put(0, "paid")
	c.pull("orders", 0, 1, fields{"subscription": "paid"}).OK()
	b.clock.Advance(15 * time.Second)
	h.explains("readers", "message-unfinished", "message.id=paid", "client=one")
	h.explains("own-offsets", "no-member")
}

func TestNoAlarmForAGroupThatHasJustStarted(t *testing.T) {
	g := startBilling(t, 1, "*")
	g.one.put(0, "a", "b")
	c := g.skip(100 * time.Hour)
	g.wait(40)
	c.heartbeat("one", pushConsumer("billing", "orders", "*"), pushConsumer("latest", "orders", "*"))
	g.is("")
	c.take(0, 0)
	want(t, "where a new group is told to start", c.offset("latest", "orders", 0), noOffset)
	c.pull("orders", 0, 2, fields{"consumerGroup": "latest"})
	g.wait(10)
	g.is("")
	g.wait(10) // the first commit comes after the first long poll
	g.explains("latest", "")
}

func TestNoAlarmJustAfterARestart(t *testing.T) {
	g := startBilling(t, 2, "*")
	g.one.lock("billing", "two", 1)
	g.one.put(0, "a")
	g.one.put(1, "b")
	g.wait(16)
	g.cutPower()
	g.is("")
	g.wait(5)
	g.dial().heartbeat("one", pushConsumer("billing", "orders", "*"))
	g.wait(25) // the other's heartbeat is yet to come
	g.is("")
	g.wait(5)
	g.is("queue-not-read lock-held")
	g.skip(time.Minute)
	g.wait(35)
	g.is("no-member")
}

func now() string { return time.Now().UTC().Truncate(time.Millisecond).Format(time.RFC3339Nano) }

func TestExplainingAGroupThatPops(t *testing.T) {
	withSDK(t, func(_ *testing.T, m *machine, s *sdk, classic *client) {
		h, idle := m.browser(), m.sdk()
		classic.createTopic("orders", 1)
		streams := []*telemetry{idle.subscribe(pb.ClientType_SIMPLE_CONSUMER, "*"), s.subscribe(pb.ClientType_SIMPLE_CONSUMER, "*")}
		id, sentAt := s.send("a").GetMessageId(), now()
		time.Sleep(15 * time.Second)
		h.explains("readers", "queue-not-read", "message.id="+id, "since="+sentAt)
		s.expect("a")
		receivedAt := now()
		time.Sleep(15 * time.Second)
		h.explains("readers", "message-unfinished", "message.id="+id, "client="+s.id, "attempt=1", "since="+receivedAt)
		h.api("GET /trace?key="+id).has("stories.0.groups.0.state=in-flight", "stories.0.groups.0.client="+s.id)
		time.Sleep(15 * time.Second)
		h.api("GET /trace?key="+id).has("stories.0.groups.0.state=waiting", "stories.0.groups.0.attempt=2")
		s.change(s.expect("a#2", pushed)[0], time.Minute)
		h.explains("readers", "message-failing", "message.id="+id, "client="+s.id, "attempt=2", "since="+sentAt)
		h.api("GET /trace?key="+id).has("stories.0.groups.0.state=retrying", "stories.0.groups.0.attempt=3")
		for _, stream := range streams {
			stream.close()
		}
		time.Sleep(time.Second)
		h.explains("readers", "no-member")
	})
}

func TestAGroupThatIsGettingStuckIsNotCalledSlow(t *testing.T) {
	withSDK(t, func(_ *testing.T, m *machine, s *sdk, _ *client) {
		s.send("a")
		time.Sleep(2 * time.Second)
		s.subscribe(pb.ClientType_SIMPLE_CONSUMER, "*")
		s.send("b")
		time.Sleep(2 * time.Second)
		s.expect("a b")
		time.Sleep(14 * time.Second)
		m.browser().explains("readers", "")
	})
}

func TestNoAlarmForGroupsThatPop(t *testing.T) {
	withSDK(t, func(_ *testing.T, m *machine, s *sdk, classic *client) {
		h, fifo, lite := m.browser(), m.sdk().as("fifo").on("steps"), m.sdk().as("lite").on("chats")
		classic.createTopic("orders", 1)
		classic.createTyped("steps", 1, "FIFO")
		s.subscribe(pb.ClientType_PUSH_CONSUMER, "*")
		fifo.subscribe(pb.ClientType_PUSH_CONSUMER, "*")
		lite.sync(addLite, "a")
		lite.subscribe(pb.ClientType_LITE_PUSH_CONSUMER, "*")
		both := pushConsumer("readers", "orders", "*") // a classic client also lists its retries
		both.Subscriptions = append(both.Subscriptions, wire.Subscription{Topic: "%RETRY%readers", Expression: "*", Language: "TAG"})
		classic.heartbeat("classic", both)
		for range 10 {
			s.send("a b")
			fifo.send("1 2", inGroup("k"))
			lite.send("x", inLite("a"))
			for _, c := range []*sdk{s, fifo, lite} {
				got := c.receive(pushed)
				time.Sleep(time.Second)
				h.explains(c.group, "")
				c.ack(got...)
			}
		}
		s.send("1 2 3 4 5 6 7 8") // what it holds grows old, but it gets on
		for _, got := range s.receive(pushed)[:6] {
			time.Sleep(5 * time.Second)
			s.presence("Heartbeat")
			s.ack(got)
		}
		h.explains("readers", "behind")
	})
}

func twoBrokers(w *world) (h browser, a, b *machine) {
	h = w.nameServer().browser()
	a, b = w.broker("a", server.AsyncMaster, 0).start(), w.broker("b", server.AsyncMaster, 0).start()
	w.ready(a, b)
	return h, a, b
}

func TestAnExplanationNamesTheBrokerGroupsThatDiffer(t *testing.T) {
	inWorld(t, func(w *world) {
		h, a, b := twoBrokers(w)
		h.api("PUT /topics/orders").has()
		for _, c := range []*client{a.dial(), b.dial()} {
			c.commit("billing", "orders", 0, 0)
			c.put(0, "a")
		}
		h.explains("billing", "no-member", "brokers.*=a b").says(200, "No member of the group")
		a.dial().heartbeat("one", pushConsumer("billing", "orders", "*"))
		h.explains("billing", "no-member", "brokers.*=b").says(200, "none is connected to b")
		b.dial().configureGroup(map[string]any{"groupName": "billing", "consumeEnable": false})
		h.explains("billing", "paused").says(200, "paused on b alone")
	})
}

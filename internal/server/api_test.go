package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

func TestTopicsOverHTTP(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	h.api("GET /topics").has("topics.#=0")
	h.api("PUT /topics/orders", `{"queues":2}`).has("queues=2", "settings.0.writable=true")
	h.api("PUT /topics/Payments").has("queues=4")
	c.send("orders", 1, "one").OK()
	h.api("GET /topics/orders").has("messages=1", "offsets.*.end=0 1")
	h.api("GET /topics?limit=1").has("topics.*.name=Payments", "next=Payments")
	h.api("GET /topics?limit=1&after=Payments").has("topics.*.name=orders", "next=")
	h.api("GET /topics?containing=PAY").has("topics.*.name=Payments")
	h.api("PATCH /topics/orders", `{"writable":false}`).has("queues=2", "settings.0.writable=false")
	want(t, "the route is read-only", strings.Contains(string(b.route("orders").OK().Body), `"perm":4`), true)

	h.api("PATCH /topics/order", `{"queues":2}`).says(404, "order")
	h.api("PUT /topics/a%20b").says(400, "a b")
	h.api("PUT /topics/orders", `{"queus":2}`).says(422, "queus")
	h.api("PUT /topics/orders", `{"queues":1}`).says(400)
	h.api("PUT /topics/other?brokers=nowhere").says(404, "nowhere")
	h.api("GET /topics?limt=1").says(422, "limt")
	h.api("DELETE /topics/orders").has()
	h.api("DELETE /topics/orders").says(404)
	h.api("GET /topics").has("topics.*.name=Payments")
}

func TestSendingAndBrowsingOverHTTP(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	c.createTopic("orders", 1)
	id := h.api("POST /topics/orders/messages?tag=paid&key=a&key=b&property=amount=200&orderKey=k", "a=b&c").has("offset=0").at("id")
	h.api("POST /topics/orders/messages?tag=new", "\xff\x00").has("offset=1")
	h.api("POST /topics/orders/messages", strings.Repeat("订", 1000)).has("offset=2")
	wantBodies(t, c.readAll("orders", 0)[:1], "a=b&c")

	page := h.api("GET /topics/orders/messages?limit=2").has("messages.*.offset=0 1", "more=true", "messages.0.id="+id,
		"messages.0.keys.*=a b", "messages.0.orderKey=k", "messages.0.properties=map[amount:200]", "messages.1.bodyBase64=/wA=")
	page = h.api("GET /topics/orders/messages?cursor="+page.at("cursor")).has("messages.*.size=3000", "messages.0.body="+strings.Repeat("订", 341), "more=false")
	h.api("GET /messages/" + page.ref("messages.0")).has("body=" + strings.Repeat("订", 1000))
	for query, offsets := range map[string]string{
		"tags=paid||new": "0 1", "sql=amount>100": "0", "key=b": "0", "key=" + id: "0", "containing=订": "2", "start=newest&limit=1": "2", "start=end": "", "until=1h": "", "since=1h": "0 1 2",
	} {
		h.api("GET /topics/orders/messages?" + query).has("messages.*.offset=" + offsets)
	}
	c.send("orders", 0, "later").OK()
	h.api("GET /topics/orders/messages?start=end&cursor=" + page.at("cursor")).has("messages.*.body=later")

	h.api("POST /topics/orders/messages", "").says(400)
	h.api("POST /topics/orders/messages", strings.Repeat("x", message.MaxBodyBytes)).has()
	h.api("POST /topics/orders/messages", strings.Repeat("x", message.MaxBodyBytes+1)).says(413, "4194304")
	h.api("POST /topics/orders/messages?delay=5", "x").says(400, "unit")
	h.api("GET /topics/orders/messages?sql=amount>").says(400)
	h.api("GET /topics/orders/messages?cursor=!").says(400, "cursor")
	h.api("GET /topics/orders/messages?since=yesterday").says(400, "yesterday")
	h.api("GET /messages/broker-a/5").says(404)
	h.api("GET /messages/broker-a/-5").says(404)
}

func TestGroupsAndResetsOverHTTP(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	c.createTopic("orders", 2)
	for i := range 5 {
		c.send("orders", 0, fmt.Sprint(i)).OK()
		b.clock.Advance(time.Second)
	}
	c.heartbeat("one", pushConsumer("billing", "orders", "*"))
	c.commit("billing", "orders", 0, 2)
	h.api("GET /groups").has("groups.*.name=billing", "groups.0.members=1", "groups.0.lag=3", "groups.0.oldest=2027-03-01T12:00:02Z")
	h.api("GET /groups/billing?topic=orders").has("clients.*.id=one", "clients.0.subscriptions.orders=*", "queues.*.lag=3 0")
	h.api("GET /topics/orders").has("readers.*.group=billing", "largestLag=3")
	h.api("GET /overview").has("brokers.0.messagesIn=5", "brokers.0.lag=3", "laggards.*.group=billing")
	h.api("DELETE /groups/billing").says(400, "stop them first")
	c.hangUp(b)

	c = b.dial()
	h.api("POST /groups/billing/reset", `{"topic":"orders","to":"last","dryRun":true}`).has("skipped=3", "repeated=0")
	want(t, "the offset after a dry run", c.offset("billing", "orders", 0), 2)
	for to, offset := range map[string]int64{`"first"`: 0, `"LAST"`: 5, `"2s"`: 3, `"2027-03-01T20:00:01+08:00"`: 1, `"4","queue":0`: 4} {
		h.api("POST /groups/billing/reset", `{"topic":"orders","to":`+to+`}`).has(fmt.Sprint("queues.0.to=", offset))
		want(t, "the offset after a reset to "+to, c.offset("billing", "orders", 0), offset)
	}
	h.api("POST /groups/billing/reset", `{"topic":"orders","to":"4"}`).says(400, "with a queue")
	h.api("POST /groups/biling/reset", `{"topic":"orders","to":"last"}`).says(404, "biling")
	h.api("PATCH /groups/billing", `{"paused":true,"maxAttempts":3}`).has("settings.paused=true", "settings.maxAttempts=3")
	h.api("PATCH /groups/biling", `{"paused":true}`).says(404)
	h.api("DELETE /groups/billing").has()
	h.api("GET /groups/billing").says(404)
}

func TestTimersAndTransactionsOverHTTP(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	c.createTopic("orders", 1)
	h.api("POST /topics/orders/messages?delay=20s&key=late", "late").has()
	h.api("POST /topics/orders/messages?delay=10s&key=soon", "soon").has()
	timers := h.api("GET /timers").has("messages.*.body=soon late", "messages.0.due=2027-03-01T12:00:10Z")
	h.api("GET /trace?key=soon").has("stories.*.state=delayed", "stories.0.events.*.what=sent held-for-timer due")
	h.api("POST /transactions/"+timers.ref("messages.0")+"/commit").says(409, "no transaction")
	h.api("DELETE /timers/" + timers.ref("messages.0")).has()
	h.api("GET /timers?topic=orders").has("messages.*.body=late")
	b.clock.Advance(20 * time.Second)
	wantBodies(t, c.await("orders", 0, 0), "late")
	h.api("DELETE /timers/" + timers.ref("messages.1")).says(409)
	h.api("GET /trace?key=soon").has("stories.*.state=recalled")
	h.api("GET /trace?key=late").has("stories.*.state=delivered", "stories.0.events.*.what=sent held-for-timer fired")

	c.half("yes", message.Keys, "yes")
	c.half("no", message.Keys, "no")
	open := h.api("GET /transactions").has("messages.*.body=yes no", "messages.0.producerGroup=producers")
	h.api("GET /trace?key=yes").has("stories.*.state=undecided")
	h.api("DELETE /timers/" + open.ref("messages.0")).says(409)
	h.api("POST /transactions/" + open.ref("messages.0") + "/commit").has()
	h.api("POST /transactions/" + open.ref("messages.1") + "/rollback").has()
	h.api("POST /transactions/" + open.ref("messages.1") + "/commit").says(409)
	b.cutPower()
	h.api("GET /transactions").has("messages.#=0")
	wantBodies(t, b.dial().readAll("orders", 0), "late yes")
	h.api("GET /trace?key=yes").has("stories.0.events.*.what=sent held-for-transaction committed")
	h.api("GET /trace?key=no").has("stories.*.state=rolled-back")
}

func TestAMessagesStoryForEachGroup(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	c.createTopic("orders", 1)
	c.heartbeat("one", pushConsumer("audit", "orders", "shipped"), pushConsumer("billing", "orders", "*"))
	c.commit("audit", "orders", 0, 0)
	c.commit("billing", "orders", 0, 0)
	sent := h.api("POST /topics/orders/messages?tag=paid&key=o-1", "paid")
	story := func(facts ...string) {
		t.Helper()
		h.api("GET /trace?topic=orders&key=o-1").has(append(facts, "stories.#=1", "stories.0.groups.*.group=audit billing")...)
	}
	for _, key := range []string{sent.at("id"), sent.at("offsetId")} {
		h.api("GET /trace?key=" + key).has("stories.*.message.body=paid")
	}
	h.api("GET /trace?key=o-2").has("stories.#=0")
	story("stories.0.groups.*.state=filtered-out waiting")
	pulled := recordsOf(t, c.Call(wire.PullMessage, pullFields("billing", "orders", 0, 0), nil).OK())
	story("stories.0.groups.1.state=in-flight", "stories.0.groups.1.client=one")
	c.sendBack(pulled[0], fields{"group": "billing"})
	c.commit("billing", "orders", 0, 1)
	story("stories.0.groups.1.state=retrying", "stories.0.groups.1.attempt=2", "stories.0.groups.1.until=2027-03-01T12:00:10Z")
	b.clock.Advance(10 * time.Second)
	c.sendBack(c.await("%RETRY%billing", 0, 0)[0], fields{"group": "billing", "delayLevel": -1})
	story("stories.0.groups.1.state=dead-letter", "stories.0.events.*.what=sent stored retry-planned retried dead-lettered")
	h.api("POST /groups/billing/dead-letters/redrive", "{}").says(200, `"redriven"`)
	story("stories.0.groups.1.state=waiting", "stories.0.events.5.what=redriven")
	c.commit("billing", "orders", 0, 2)
	story("stories.0.groups.*.state=filtered-out consumed")
}

func TestARedriveReachesOneGroupOnce(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	c.createTopic("orders", 1)
	c.heartbeat("one", pushConsumer("billing", "orders", "*"))
	h.api("GET /groups/billing/dead-letters").has("messages.#=0")
	h.api("GET /groups/biling/dead-letters").says(404)
	for _, body := range []string{"a", "b", "c"} {
		h.api("POST /topics/orders/messages?tag="+body, body).has()
	}
	for _, r := range c.readAll("orders", 0) {
		c.sendBack(r, fields{"group": "billing", "delayLevel": -1})
	}
	h.api("GET /groups/billing/dead-letters?origin=orders&tags=a||c").has("messages.*.body=a c", "messages.0.redrivenAt=")
	redrive := func(body, outcomes string) {
		t.Helper()
		a := h.api("POST /groups/billing/dead-letters/redrive", body)
		a.text = "[" + strings.ReplaceAll(strings.TrimSpace(a.text), "\n", ",") + "]"
		a.has("*.letter.outcome="+outcomes+" ").says(200, `"done":true`)
	}
	redrive(`{"dryRun":true}`, "would-redrive would-redrive would-redrive")
	redrive(`{"tags":"b"}`, "redriven")
	redrive(`{"letters":[{"broker":"broker-a","logOffset":5}]}`, "failed")
	b.cutPower()
	began := time.Now()
	redrive(`{"rate":10}`, "redriven already-redriven redriven")
	if took := time.Since(began); took < 100*time.Millisecond {
		t.Errorf("two letters at 10 a second took %s", took)
	}
	h.api("POST /groups/billing/dead-letters/redrive", `{"sql":"a >"}`).says(400)
	h.api("GET /groups/billing/dead-letters").has("messages.0.redrivenAt=2027-03-01T12:00:00Z")
	c = b.dial()
	wantBodies(t, recordsOf(t, c.Call(wire.PullMessage, pullFields("billing", "orders", 0, 3), nil).OK()), "b a c")
	wantBodies(t, recordsOf(t, c.Call(wire.PullMessage, pullFields("audit", "orders", 0, 0), nil).OK()), "a b c")
}

func TestAnyNodeAnswersForTheCluster(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.mutualBackup()
		h := nodes[2].browser()
		h.api("PUT /topics/orders", `{"queues":2}`).has("brokers.#=3", "queues=6")
		time.Sleep(time.Second)
		for i := range 12 {
			nodes[i%3].browser().api(fmt.Sprint("POST /topics/orders/messages?key=k", i, "&orderKey=", i), "x").has()
		}
		h.api("GET /topics").has("topics.*.messages=12")
		h.api("GET /topics/orders/messages").has("messages.#=12")
		h.api("GET /trace?key=k7").has("stories.#=1")
		h.api("GET /cluster").has("#=3")
		nodes[0].kill()
		time.Sleep(5 * time.Second)
		h.api("GET /topics/orders").has("messages=12", "unreachable=")
		h.call("GET /metrics", "").says(200, "apogee_raft_term")
	})
}

func TestAnAnswerSaysWhichBrokerItLacks(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.nameServer().browser()
		a, b := w.broker("a", "ASYNC_MASTER", 0).start(), w.broker("b", "ASYNC_MASTER", 0).start()
		w.ready(a, b)
		h.api("PUT /topics/orders").has("brokers.*=a b")
		b.isolate()
		h.api("GET /topics/orders").has("brokers.*=a", "unreachable.*.broker=b")
		h.api("DELETE /topics/orders").says(503, "b")
		a.browser().api("GET /topics/orders").has("brokers.*=a")
		b.kill()
		time.Sleep(61 * time.Minute)
		h.api("DELETE /topics/orders").has()
	})
}

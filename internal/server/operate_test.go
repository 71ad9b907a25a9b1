package server_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// giveUp does with a message what an ordered Java consumer does that has run out of tries.
func (c *client) giveUp(group, topic, id string) {
	c.t.Helper()
	f := sendFields(message.RetryPrefix+group, 0, message.UniqueID, id, message.RetryTopic, topic, "CONSUME_START_TIME", "1")
	c.Call(wire.SendMessageV2, with(f, fields{"j": 3, "l": 2}), id).OK()
}

func TestAStoryGoesOnInAnotherBrokerGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		h, first, second := twoBrokers(w)
		h.api("PUT /topics/orders", `{"queues":1}`).has()
		a, b := first.dial(), second.dial()
		a.put(0, "m")
		for _, group := range []string{"audit", "billing"} {
			a.commit(group, "orders", 0, 1)
			b.commit(group, "orders", 0, 0)
		}
		story := func(states, events string) {
			w.t.Helper()
			h.api("GET /trace?key=m").has("stories.*.message.broker=a", "stories.0.groups.*.state="+states, "stories.0.events.*.what=sent stored "+events)
			time.Sleep(time.Second)
		}
		b.giveUp("billing", "orders", "m")
		story("consumed dead-letter", "dead-lettered")
		h.api("POST /groups/billing/dead-letters/redrive", "{}").says(200, `"redriven"`)
		story("consumed waiting", "dead-lettered redriven")
		b.commit("billing", "orders", 0, 1)
		a.giveUp("billing", "orders", "m")
		story("consumed dead-letter", "dead-lettered redriven dead-lettered")
	})
}

func TestAnOffsetIDFindsOnlyItsOwnBrokersMessage(t *testing.T) {
	inWorld(t, func(w *world) {
		h, a, b := twoBrokers(w)
		h.api("PUT /topics/orders").has()
		ids := map[string]string{}
		for name, c := range map[string]*client{"a": a.dial(), "b": b.dial()} {
			ids[name] = c.send("orders", 0, name).OK().Fields["msgId"]
		}
		want(w.t, "the log offsets", ids["a"][16:], ids["b"][16:])
		for name, id := range ids {
			h.api("GET /trace?key=" + id).has("stories.*.message.body=" + name)
		}
	})
}

func TestAKeyInManyTopicsGivesTheLatestStories(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	var latest []string
	for i := range 60 {
		c.send(fmt.Sprint("topic-", i%6), 0, fmt.Sprint(i), message.Keys, "k").OK()
		b.clock.Advance(time.Second)
		latest = append([]string{fmt.Sprint(i)}, latest...)
	}
	h.api("GET /trace?key=k").has("stories.*.message.body=" + strings.Join(latest[:20], " "))
}

func TestAMessageThatIsPassedOnHasAStoryInEachTopic(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	for _, topic := range []string{"orders", "invoices"} {
		c.send(topic, 0, "m", message.UniqueID, "m").OK()
		c.commit("billing", topic, 0, 1)
	}
	c.sendBack(c.readAll("invoices", 0)[0], fields{"delayLevel": -1})
	h.api("GET /trace?key=m&topic=invoices").has("stories.0.groups.0.state=dead-letter")
	h.api("GET /trace?key=m&topic=orders").has("stories.0.groups.0.state=consumed")
}

func TestAMessageBeingCommittedIsNeverToldAsRolledBack(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	c.createTopic("orders", 1)
	for round := range 30 {
		var halves []fields
		key := fmt.Sprint("k", round)
		for i := range 20 {
			halves = append(halves, c.half(fmt.Sprint(key, "-", i), message.Keys, key))
		}
		var deciding sync.WaitGroup
		deciding.Go(func() {
			for _, half := range halves {
				c.decide(half, wire.Commit)
			}
		})
		for states := "undecided"; strings.Contains(states, "undecided"); {
			if states = h.api("GET /trace?topic=orders&key=" + key).at("stories.*.state"); strings.Contains(states, "rolled-back") {
				t.Errorf("the states are %s", states)
			}
		}
		deciding.Wait()
	}
}

func TestRedrivingWhatAnOrderedConsumerInANamespaceGaveUp(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	c.createTopic("orders", 1)
	c.createTopic("shop%orders", 1)
	c.commit("shop%billing", "shop%orders", 0, 0)
	c.giveUp("shop%billing", "orders", "m")
	h.api("POST /groups/shop%25billing/dead-letters/redrive", `{"origin":"shop%orders"}`).has("letter.outcome=redriven", "letter.topic=shop%orders")
	got := recordsOf(t, c.pull("shop%orders", 0, 0, fields{"consumerGroup": "shop%billing"}).OK())
	want(t, "its last attempt's start", string(got[0].Properties.Get("CONSUME_START_TIME")), "")
	c.commit("audit", "shop%orders", 0, 0)
	h.api("GET /trace?key=m").has("stories.0.groups.*.group=shop%billing")
}

func TestAnEmptyListOfLettersRedrivesNone(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	c.createTopic("orders", 1)
	c.giveUp("billing", "orders", "m")
	h.api("POST /groups/billing/dead-letters/redrive", `{"letters":[]}`).has("done=true")
	want(t, "the topic's end", c.end("orders", 0), 0)
}

func TestTheNewestPageLooksBackForMatches(t *testing.T) {
	b := start(t)
	h, c := b.browser(), b.dial()
	c.createTopic("orders", 1)
	for range 3 {
		c.put(0, fmt.Sprint("rare", c.end("orders", 0)))
		c.fill("orders", 0, 50)
	}
	page := h.api("GET /topics/orders/messages?start=newest&limit=2&containing=rare").has("messages.*.body=rare51 rare102")
	h.api("GET /topics/orders/messages?start=newest&containing=rare&cursor="+page.at("cursor")).has("messages.#=0", "more=false")
}

func TestATailGetsAGroupsFirstDeadLetter(t *testing.T) {
	g := startBilling(t, 1, "*")
	cursor := g.api("GET /groups/billing/dead-letters?start=end").at("cursor")
	g.one.giveUp("billing", "orders", "m")
	g.api("GET /groups/billing/dead-letters?start=end&cursor=" + cursor).has("messages.*.body=m")
}

func TestATailGetsNoHistoryFromABrokerGroupThatReturns(t *testing.T) {
	inWorld(t, func(w *world) {
		h, _, b := twoBrokers(w)
		h.api("PUT /topics/orders").has()
		b.dial().put(0, "old")
		b.kill()
		page := h.api("GET /topics/orders/messages?start=end").has("unreachable.*.broker=b")
		w.ready(b.start())
		time.Sleep(5 * time.Second)
		page = h.api("GET /topics/orders/messages?start=end&cursor="+page.at("cursor")).has("messages.#=0", "unreachable=")
		b.dial().put(0, "new")
		h.api("GET /topics/orders/messages?start=end&cursor=" + page.at("cursor")).has("messages.*.body=new")
	})
}

func TestAChangeThatOneBrokerGroupRefusesIsTakenByNone(t *testing.T) {
	inWorld(t, func(w *world) {
		h, _, b := twoBrokers(w)
		h.api("PUT /topics/orders").has()
		b.dial().put(3, "m")
		h.api("PATCH /topics/orders", `{"queues":2}`).says(400, "queue 3 of orders on b")
		h.api("GET /topics/orders").has("settings.*.readQueues=4 4")
	})
}

func TestABrokerGroupThatGainsATopicOrAGroupTakesItsSettings(t *testing.T) {
	inWorld(t, func(w *world) {
		h, a, b := twoBrokers(w)
		h.api("PUT /topics/orders?brokers=a", `{"attributes":{"message.type":"FIFO"}}`).has()
		h.api("PATCH /topics/orders?brokers=b", `{"queues":2}`).says(404, "b has no topic")
		h.api("PUT /topics/orders?brokers=b").has("settings.*.attributes=map[message.type:FIFO] map[message.type:FIFO]")

		a.dial().configureGroup(map[string]any{"consumeMessageOrderly": true})
		h.api("PATCH /groups/readers", `{"maxAttempts":3}`).has()
		var config struct{ ConsumeMessageOrderly bool }
		b.dial().Call(wire.GetGroupConfig, fields{"group": "readers"}, nil).OK().JSON(&config)
		want(w.t, "it is ordered on b", config.ConsumeMessageOrderly, true)
	})
}

func TestChangesAtOnceAllHold(t *testing.T) {
	h := start(t).browser()
	for i := range 30 {
		var changing sync.WaitGroup
		topic, group := fmt.Sprint("/topics/t", i), fmt.Sprint("/groups/g", i)
		for _, change := range [][2]string{{topic, `{"writable":false}`}, {topic, `{"queues":8}`}, {group, `{"paused":true}`}, {group, `{"maxAttempts":3}`}} {
			changing.Go(func() { h.api("PUT "+change[0], change[1]).says(200) })
		}
		changing.Wait()
		h.api("GET "+topic).has("queues=8", "settings.0.writable=false")
		h.api("GET "+group).has("settings.paused=true", "settings.maxAttempts=3")
	}
}

func TestLagLeavesOutQueuesThatWereTakenAway(t *testing.T) {
	g := startBilling(t, 2, "*")
	g.one.put(0, "waiting")
	g.one.put(1, "done")
	g.one.commit("billing", "orders", 1, 1)
	g.api("PATCH /topics/orders", `{"queues":1,"force":true}`).has()
	g.api("GET /groups/billing").has("lag=1")
}

func TestARedriveThatAFailoverStopsGoesOnWithNoLossOrRepeat(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		h, c := w.machines[0].browser(), group[0].dial()
		c.createTopic("orders", 1)
		var ids []string
		for i := range 50 {
			ids = append(ids, fmt.Sprint(i))
			c.giveUp("billing", "orders", ids[i])
		}
		time.AfterFunc(2*time.Second, group[0].kill)
		h.api("POST /groups/billing/dead-letters/redrive", `{"rate":10}`).says(200, `"redriven"`, `{"error":`)
		heir := w.leader(group[1:]...)
		time.Sleep(5 * time.Second)
		h.api("POST /groups/billing/dead-letters/redrive", "{}").says(200, `"already-redriven"`, `"done":true`)
		wantBodies(w.t, recordsOf(w.t, heir.dial().pull("orders", 0, 0, fields{"consumerGroup": "billing", "maxMsgNums": 100}).OK()), strings.Join(ids, " "))
	})
}

func TestPagesNeitherSkipNorRepeat(t *testing.T) {
	inWorld(t, func(w *world) {
		h, a, b := twoBrokers(w)
		h.api("PUT /topics/orders").has()
		var sent []string
		for i, c := range []*client{a.dial(), b.dial()} {
			for n := range 20 + 40*i {
				sent = append(sent, fmt.Sprint(i, "-", n))
				c.put(n*n%4, sent[len(sent)-1])
				c.send("orders", 0, sent[len(sent)-1], "TIMER_DELAY_SEC", fmt.Sprint(1000+n%3)).OK()
			}
		}
		slices.Sort(sent)
		for _, list := range []string{"/topics/orders/messages", "/timers"} {
			for _, limit := range []int{1, 7, 100} {
				var got []string
				for cursor, more := "", "true"; more == "true"; {
					page := h.api(fmt.Sprint("GET ", list, "?limit=", limit, "&cursor=", cursor))
					got, cursor, more = append(got, strings.Fields(page.at("messages.*.body"))...), page.at("cursor"), page.at("more")
				}
				slices.Sort(got)
				want(w.t, fmt.Sprint(list, " by ", limit), fmt.Sprint(got), fmt.Sprint(sent))
			}
		}
	})
}

func TestTheLargestLagIsOneGroupsOverAllBrokers(t *testing.T) {
	inWorld(t, func(w *world) {
		h, a, b := twoBrokers(w)
		h.api("PUT /topics/orders").has()
		for m, done := range map[*machine]map[string]int64{a: {"billing": 0, "audit": 2}, b: {"billing": 3, "audit": 1}} {
			c := m.dial()
			c.fill("orders", 0, 3)
			for group, offset := range done {
				c.commit(group, "orders", 0, offset)
			}
		}
		h.api("GET /topics/orders").has("largestLag=3")
		h.api("GET /topics").has("topics.*.largestLag=3")
	})
}

func TestANewTopicReachesAGroupThatHasJustJoined(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.twoMasters()
		a.browser().api("PUT /topics/early").has()
		w.ready(w.broker("broker-c", "ASYNC_MASTER", 0).start())
		a.browser().api("PUT /topics/orders").has("brokers.*=broker-a broker-b broker-c")
	})
}

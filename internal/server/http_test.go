package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/wire"
)

func TestOtherSitesCannotUseTheHTTPPort(t *testing.T) {
	b := start(t)
	h := b.browser()
	for _, headers := range [][]string{
		{"Origin", "https://shop.example"},
		{"Origin", "null"},
		{"Origin", "http://127.0.0.1:1"},
		{"Sec-Fetch-Site", "cross-site"},
		{"Sec-Fetch-Site", "same-site"},
		{"Host", "rebound.example:9875", "Sec-Fetch-Site", "same-origin"},
		{"Host", "127.0.0.1.example"},
	} {
		for _, request := range []string{"PUT /api/v1/topics/orders", "POST /api/v1/topics/orders/messages", "GET /api/v1/topics", "GET /metrics", "GET /debug/pprof/"} {
			h.call(request, "", headers...).says(403)
		}
		h.call("GET /healthz", "", headers...).says(200)
	}
	h.api("GET /topics").has("topics.#=0")
	for _, headers := range [][]string{nil, {"Origin", "http://" + b.HTTP}, {"Sec-Fetch-Site", "same-origin"}, {"Host", "LOCALHOST:80"}, {"Host", "[::1]:9875"}} {
		h.call("PUT /api/v1/topics/orders", "", headers...).says(200)
	}
	h.call("GET /debug/pprof/heap?debug=1", "").says(200, "heap profile")
	h.call("GET /debug/pprof/heap", "", "X-Forwarded-For", "10.0.0.9").says(403)
}

func TestMetrics(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.createTopic("orders", 1)
	for range 3 {
		c.send("orders", 0, "12345").OK()
	}
	c.heartbeat("one", pushConsumer("billing", "orders", "*"))
	c.Call(wire.PullMessage, pullFields("billing", "orders", 0, 1), nil).OK()
	c.commit("billing", "orders", 0, 1)
	c.offset("billing", "orders", 0)
	const sent, read = `{cluster="DefaultCluster",is_retry="false",node_id="broker-a",topic="orders"} `,
		`{cluster="DefaultCluster",consumer_group="billing",is_retry="false",node_id="broker-a",topic="orders"} `
	b.browser().call("GET /metrics", "").says(200, "rocketmq_messages_in_total"+sent+"3\n", "rocketmq_throughput_in_total"+sent+"15\n",
		"rocketmq_messages_out_total"+read+"2\n", "rocketmq_consumer_lag_messages"+read+"2\n", "go_goroutines")
}

func TestMetricsHaveBoundedLabels(t *testing.T) {
	b := start(t)
	c := b.dial()
	for i := range meter.MaxLabelled + 20 {
		c.send(fmt.Sprint("topic", i), 0, "x").OK()
	}
	metrics := b.browser().call("GET /metrics", "")
	metrics.says(200, `rocketmq_messages_in_total{cluster="DefaultCluster",is_retry="false",node_id="broker-a",topic="(other)"} 20`)
	want(t, "series", strings.Count(metrics.text, "\nrocketmq_messages_in_total{"), meter.MaxLabelled+1)
}

// Package metrics serves a node's figures to Prometheus, under RocketMQ 5's names where it has them.
//
// Nothing is kept for it: each scrape reads what the broker counts anyway. A broker group's traffic
// and lag come from the node that leads it, so sums over nodes count each once.
package metrics

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/version"
)

// other is the label under which all that is beyond the limit on labels is added up. No topic can have the name.
const other = "(other)"

// A Node has copies of some broker groups.
type Node struct {
	Cluster string
	Copies  map[string]*cluster.Copy
	// Admin returns a group's admin service if it is led from this node.
	Admin func(ctx context.Context, group string) (here *admin.Service, address string)
	Log   *slog.Logger
}

// Handler returns the handler of /metrics.
func (n Node) Handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), n)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, ErrorLog: slog.NewLogLogger(n.Log.Handler(), slog.LevelWarn)})
}

type metric struct {
	*prometheus.Desc
	kind prometheus.ValueType
}

func define(name, help string, labels ...string) metric {
	m := metric{prometheus.NewDesc(name, help, append([]string{"cluster", "node_id"}, labels...), nil), prometheus.GaugeValue}
	if strings.HasSuffix(name, "_total") {
		m.kind = prometheus.CounterValue
	}
	return m
}

var (
	messagesIn   = define("rocketmq_messages_in_total", "Messages that producers have sent.", "topic", "is_retry")
	bytesIn      = define("rocketmq_throughput_in_total", "Bytes of their bodies.", "topic", "is_retry")
	messagesOut  = define("rocketmq_messages_out_total", "Messages that consumers have been given.", "topic", "is_retry", "consumer_group")
	bytesOut     = define("rocketmq_throughput_out_total", "Bytes of their bodies.", "topic", "is_retry", "consumer_group")
	deadLettered = define("rocketmq_send_to_dlq_messages_total", "Messages that have become dead letters.", "topic", "is_retry", "consumer_group")
	missed       = define("apogee_messages_dropped_unread_total", "Messages that expired before a group that was away had read them.", "topic", "is_retry", "consumer_group")
	commits      = define("rocketmq_commit_messages_total", "Transactions that were committed.", "topic", "is_retry")
	rollbacks    = define("rocketmq_rollback_messages_total", "Transactions that were rolled back.", "topic", "is_retry")
	lagMessages  = define("rocketmq_consumer_lag_messages", "Messages beyond a group's committed offsets.", "topic", "is_retry", "consumer_group")
	lagLatency   = define("rocketmq_consumer_lag_latency_milliseconds", "The age of the first of those.", "topic", "is_retry", "consumer_group")
	consumers    = define("rocketmq_consumer_connections", "A group's members.", "consumer_group", "language")
	producers    = define("rocketmq_producer_connections", "Producers that are connected.", "language")
	halves       = define("rocketmq_half_messages", "Transactions that are undecided.")
	topics       = define("rocketmq_topic_number", "Topics.")
	groups       = define("rocketmq_consumer_group_number", "Consumer groups.")
	timerLag     = define("rocketmq_timer_dequeue_latency_milliseconds", "How long the first timer has been due and not delivered.")
	leases       = define("apogee_leases", "Messages that consumers who pop have received or passed, and not finished.")

	storage     = define("rocketmq_storage_size_bytes", "What this copy's files take.")
	free        = define("apogee_storage_free_bytes", "What it has left of its volume or its budget.")
	full        = define("apogee_storage_full", "1 while it refuses sends for lack of space.")
	ready       = define("apogee_ready", "1 while this copy can serve clients.")
	leads       = define("apogee_leader", "1 while it leads its group.")
	term        = define("apogee_raft_term", "Its term, which rises with each election.")
	replicaLag  = define("apogee_replication_lag_entries", "On a leader, how far another copy is behind.", "peer")
	replicaLive = define("apogee_replication_peer_up", "On a leader, 1 while another copy answers.", "peer")

	build = prometheus.NewDesc("apogee_build_info", "Always 1.", []string{"version"}, nil)
)

// Describe implements prometheus.Collector. Saying nothing spares it a first collection.
func (Node) Describe(chan<- *prometheus.Desc) {}

// A scrape is one broker group's part of a collection.
type scrape struct {
	out    chan<- prometheus.Metric
	labels []string
}

func (s scrape) add(m metric, value int64, labels ...string) {
	all := append([]string{}, s.labels...)
	for _, label := range labels {
		all = append(all, strings.ToValidUTF8(label, "?"))
	}
	s.out <- prometheus.MustNewConstMetric(m.Desc, m.kind, float64(value), all...)
}

func one(yes bool) int64 {
	if yes {
		return 1
	}
	return 0
}

// Collect implements prometheus.Collector.
func (n Node) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(build, prometheus.GaugeValue, 1, version.String())
	for name, c := range n.Copies {
		s := scrape{out, []string{n.Cluster, name}}
		a, _ := n.Admin(context.Background(), name)
		s.copy(c)
		if s.add(leads, one(a != nil)); a != nil && a.Store.Use() == nil {
			s.traffic(a)
			s.clients(a)
			if err := s.backlog(a); err != nil {
				n.Log.Warn("some metrics cannot be read", "broker", name, "error", err)
			}
			a.Store.Done()
		}
	}
}

func (s scrape) copy(c *cluster.Copy) {
	report := c.Report(context.Background())
	s.add(ready, one(report.Ready))
	if space, ok := c.Space(); ok {
		s.add(storage, space.Used)
		s.add(free, space.Free)
		s.add(full, one(space.Full()))
	}
	status := report.Status
	if status == nil {
		return
	}
	s.add(term, int64(uint32(status.Term)))
	told := map[string]bool{} // an address has two members while its disk is replaced
	for _, m := range status.Roster.Members {
		if peer, known := status.Peers[m.ID]; known && status.Leading && m.ID != status.ID && !told[m.Address] {
			told[m.Address] = true
			s.add(replicaLive, one(peer.Alive), m.Address)
			s.add(replicaLag, max(int64(status.Applied.Index)-int64(peer.Has), 0), m.Address)
		}
	}
}

func topicLabels(name string) []string {
	return []string{name, strconv.FormatBool(topic.IsRetry(name))}
}

func (s scrape) traffic(a *admin.Service) {
	for key, count := range a.Meter.Labelled() {
		labels, group := topicLabels(other), other
		if t := a.Topics.ByID(key.Topic); t != nil && key.Topic != 0 {
			labels, group = topicLabels(t.Name), key.Group
		} else if key.Topic != 0 { // it has been deleted
			continue
		}
		switch key.Kind {
		case meter.In:
			s.add(messagesIn, count.Messages, labels...)
			s.add(bytesIn, count.Bytes, labels...)
		case meter.Out:
			s.add(messagesOut, count.Messages, append(labels, group)...)
			s.add(bytesOut, count.Bytes, append(labels, group)...)
		case meter.DeadLettered:
			s.add(deadLettered, count.Messages, append(labels, group)...)
		case meter.Missed:
			s.add(missed, count.Messages, append(labels, group)...)
		case meter.Committed:
			s.add(commits, count.Messages, labels...)
		default:
			s.add(rollbacks, count.Messages, labels...)
		}
	}
}

func (s scrape) clients(a *admin.Service) {
	members, senders := a.Members.Census()
	rest := 0
	for i, who := range slices.SortedFunc(maps.Keys(members), func(a, b member.GroupLanguage) int { return cmp.Compare(a.Group, b.Group) }) {
		if i < meter.MaxLabelled {
			s.add(consumers, int64(members[who]), who.Group, strings.ToLower(who.Language))
		} else {
			rest += members[who]
		}
	}
	s.add(consumers, int64(rest), other, other)
	for language, count := range senders {
		s.add(producers, int64(count), strings.ToLower(language))
	}
}

// backlog gives labels of their own to the greatest lags.
func (s scrape) backlog(a *admin.Service) error {
	now := a.Clock.Now()
	s.add(topics, int64(a.Topics.Count()))
	s.add(groups, int64(a.Groups.Count()))
	s.add(halves, int64(a.Transactions.Count()))
	s.add(leases, a.Pops.Leases())
	s.add(timerLag, a.Timers.Lateness(now.UnixMilli()))
	lags, err := a.Lags()
	var rest int64
	for i, lag := range lags {
		if i >= meter.MaxLabelled {
			rest += lag.Messages
			continue
		}
		b, failure := a.Backlog(lag)
		labels := append(topicLabels(b.Topic), b.Group)
		s.add(lagMessages, b.Lag, labels...)
		if err = cmp.Or(err, failure); b.Oldest.IsZero() {
			b.Oldest = now
		}
		s.add(lagLatency, max(now.Sub(b.Oldest).Milliseconds(), 0), labels...)
	}
	s.add(lagMessages, rest, append(topicLabels(other), other)...)
	return err
}

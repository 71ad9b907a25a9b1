package announce

import (
	"context"
	"math"
	"net"
	"strconv"
	"time"

	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

const (
	callTimeout = 3 * time.Second
	// silenceTimeout is how long a name server lists a broker that it no longer hears.
	silenceTimeout = 15 * time.Second

	// A RocketMQ name server with deleteTopicWithBrokerRegistration drops every topic that a request
	// leaves out, unless the broker claims a static topic. No real topic can have this name.
	staticPlaceholder = "apogee.placeholder"
)

// A line is a connection to a name server, with what was last said over it.
type line struct {
	conn      *remote.Conn
	address   string
	announcer *Announcer

	apogee    bool // the name server is Apogee's
	role      Role
	version   wire.DataVersion
	checked   time.Time
	tableSent time.Time
}

// advance gives the next registration a role and a new version.
func (l *line) advance(role Role) {
	a := l.announcer
	l.role = role
	l.version = wire.DataVersion{Counter: a.requests.Add(1), StateVersion: int64(min(role.Term, math.MaxInt64)), Timestamp: a.started}
}

func (l *line) register(ctx context.Context, step string, p part) error {
	o := l.announcer.options
	body := wire.BrokerRegistration{Removed: p.removed}
	body.Configs.Version = l.version
	body.Configs.Static = map[string]wire.StaticTopic{staticPlaceholder: {BrokerName: o.Name}}
	body.Configs.Topics = make(map[string]wire.TopicConfig, len(p.topics))
	noAttributes := map[string]string{}
	for name, q := range p.topics {
		body.Configs.Topics[name] = wire.TopicConfig{
			Name: name, ReadQueues: q.Read, WriteQueues: q.Write, Perm: q.Perm, SysFlag: q.SysFlag, Order: q.Order,
			FilterType: "SINGLE_TAG", Attributes: noAttributes,
		}
		if q.Spreads && step == wire.StepChange {
			body.Spreading, body.Siblings = append(body.Spreading, name), o.Siblings
		}
	}
	reply, err := l.call(ctx, wire.RegisterBroker, body,
		"haServerAddr", nextPort(o.Address),
		"heartbeatTimeoutMillis", strconv.FormatInt(silenceTimeout.Milliseconds(), 10),
		"compressed", "false",
		"enableActingMaster", "false", // left out, RocketMQ would take no topics from a slave that is alone
		wire.FieldStep, step,
		wire.FieldRelays, strconv.FormatBool(l.role.Relays))
	if err == nil {
		l.apogee = reply.Field(wire.FieldStep) != nil
	}
	return err
}

// check is the heartbeat. It returns a refusal if the name server lacks the last registration.
func (l *line) check(ctx context.Context) error {
	l.checked = time.Now()
	reply, err := l.call(ctx, wire.QueryDataVersion, l.version)
	if err == nil && string(reply.Field("changed")) != "false" {
		return &remote.Refusal{
			Address: l.address, Code: wire.QueryNotFound,
			Remark: "this broker is not listed; if another that was elected later holds its name and id, rejoin as its slave",
		}
	}
	return err
}

func (l *line) unregister(ctx context.Context) error {
	_, err := l.call(ctx, wire.UnregisterBroker, nil)
	return err
}

func (l *line) call(ctx context.Context, code wire.Code, body any, fields ...string) (*wire.Command, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	o := l.announcer.options
	fields = append(fields, "clusterName", o.Cluster, "brokerName", o.Name, "brokerAddr", o.Address, "brokerId", strconv.FormatInt(l.role.ID, 10))
	return l.conn.Call(ctx, remote.Request{Code: code, Fields: fields, Body: body})
}

// nextPort returns where RocketMQ expects a broker's slaves to connect. A malformed address is
// left for the name server to refuse.
func nextPort(address string) string {
	host, port, _ := net.SplitHostPort(address)
	n, err := strconv.Atoi(port)
	if err != nil {
		return address
	}
	return net.JoinHostPort(host, strconv.Itoa(n+1))
}

package nameserver

import (
	"hash/crc32"
	"math"
	"strconv"
	"time"

	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// orderNamespace holds the settings from which a Java broker learns which topics are ordered.
const orderNamespace = "ORDER_TOPIC_CONFIG"

var steps = map[string]namesrv.Step{
	"": namesrv.Add, wire.StepBegin: namesrv.Begin, wire.StepMore: namesrv.More, wire.StepEnd: namesrv.End, wire.StepChange: namesrv.Change,
}

func readBroker(p *wire.Params) namesrv.Broker {
	return namesrv.Broker{Cluster: p.String("clusterName"), Name: p.String("brokerName"), Address: p.String("brokerAddr")}
}

func (s *session) register(request *wire.Command) error {
	s.registers.Store(true)
	registration, err := decodeRegistration(request)
	if err != nil {
		return err
	}
	master, err := s.link.Register(registration)
	if err != nil {
		return err
	}
	reply := s.success(request)
	if master != (namesrv.Master{}) {
		reply.String("masterAddr", master.Address)
		reply.String("haServerAddr", master.ReplicationAddress)
	}
	if registration.Step != namesrv.Add {
		reply.String(wire.FieldStep, string(request.Field(wire.FieldStep)))
		reply.Send()
	} else if ordered, err := s.registry.KV.List(orderNamespace); err == nil {
		reply.SendJSON(wire.KVTable{Table: ordered})
	} else {
		reply.Send()
	}
	return nil
}

func decodeRegistration(request *wire.Command) (reg namesrv.Registration, err error) {
	p := request.Params()
	reg.Broker = readBroker(&p)
	reg.ID = p.Int64("brokerId")
	reg.ReplicationAddress = string(request.Field("haServerAddr"))
	millis := p.Int64Or("heartbeatTimeoutMillis", 0)
	reg.Timeout = time.Duration(min(max(millis, 0), namesrv.MaxTimeout.Milliseconds())) * time.Millisecond
	checksum := p.IntOr("bodyCrc32", 0)
	step, knownStep := steps[string(request.Field(wire.FieldStep))]
	reg.Step, reg.Relays = step, p.BoolOr(wire.FieldRelays, false)
	switch {
	case p.Err != nil:
		return reg, p.Err
	case !knownStep:
		return reg, refusal.Unsupported.Errorf("the registration's %s is %.40q, which this name server does not know; upgrade it", wire.FieldStep, request.Field(wire.FieldStep))
	case p.BoolOr("compressed", false):
		return reg, refusal.Unsupported.Errorf("compressed registrations are not supported; set compressedRegister=false in the broker's configuration")
	case checksum != 0 && checksum != int(crc32.ChecksumIEEE(request.Body)&math.MaxInt32):
		return reg, refusal.Invalid.Errorf("the registration's body does not match its bodyCrc32; send it again")
	case len(request.Body) == 0:
		return reg, nil
	}
	var body wire.BrokerRegistration
	if err := wire.UnmarshalBody(request.Body, &body); err != nil {
		return reg, err
	}
	reg.Version, reg.Removed, reg.Siblings = versionOf(body.Configs.Version), body.Removed, body.Siblings
	reg.Topics = make(map[string]namesrv.Queues, len(body.Configs.Topics))
	for name, t := range body.Configs.Topics {
		// RocketMQ's routes take no notice of the flag, so its brokers' users expect none.
		order := t.Order && step != namesrv.Add
		reg.Topics[name] = namesrv.Queues{Read: t.ReadQueues, Write: t.WriteQueues, Perm: t.Perm, SysFlag: t.SysFlag, Order: order}
	}
	for _, name := range body.Spreading {
		if q, ok := reg.Topics[name]; ok {
			q.Spreads = true
			reg.Topics[name] = q
		}
	}
	return reg, nil
}

func versionOf(v wire.DataVersion) namesrv.Version {
	return namesrv.Version{Counter: v.Counter, State: v.StateVersion, Timestamp: v.Timestamp}
}

func (s *session) unregister(request *wire.Command) error {
	p := request.Params()
	broker := readBroker(&p)
	if p.Err != nil {
		return p.Err
	}
	s.registry.Unregister(broker)
	s.success(request).Send()
	return nil
}

func (s *session) heartbeat(request *wire.Command) error {
	p := request.Params()
	broker := readBroker(&p)
	if p.Err != nil {
		return p.Err
	}
	s.registry.Heartbeat(broker)
	s.success(request).Send()
	return nil
}

// dataVersion is a heartbeat that also tells the broker whether it needs to register.
func (s *session) dataVersion(request *wire.Command) error {
	p := request.Params()
	broker := readBroker(&p)
	if p.Err != nil {
		return p.Err
	}
	var theirs wire.DataVersion
	if err := wire.UnmarshalBody(request.Body, &theirs); err != nil {
		return err
	}
	ours, known := s.registry.Heartbeat(broker)
	reply := s.success(request)
	reply.String("changed", strconv.FormatBool(!known || ours != versionOf(theirs)))
	if known {
		reply.SendJSON(wire.DataVersion{Counter: ours.Counter, StateVersion: ours.State, Timestamp: ours.Timestamp})
	} else {
		reply.Send()
	}
	return nil
}

func (s *session) members(request *wire.Command) error {
	p := request.Params()
	asked := namesrv.Group{Cluster: p.String("clusterName"), Name: p.String("brokerName")}
	if p.Err != nil {
		return p.Err
	}
	for _, group := range s.registry.Groups() {
		if group.Name == asked.Name {
			asked.Addresses = group.Addresses
		}
	}
	s.success(request).SendJSON(wire.BrokerMembers{Group: s.brokerData(asked)})
	return nil
}

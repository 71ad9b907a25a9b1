package nameserver

import (
	"net"
	"strings"

	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/wire"
)

func (s *session) route(request *wire.Command) error {
	p := request.Params()
	topic := p.String("topic")
	if p.Err != nil {
		return p.Err
	}
	s.dismissIfMasterless()
	lending := s.lending(namesrv.Question{
		Topic: topic, NeedsRoute: request.Language == wire.Go, PullConsumer: request.Field("ReqT") != nil,
	})
	shares, err := s.registry.Route(topic, lending)
	if err != nil {
		return err
	}
	var route wire.Route
	for _, share := range shares {
		route.Brokers = append(route.Brokers, s.brokerData(share.Group))
		route.Queues = append(route.Queues, wire.QueueData{
			BrokerName: share.Name, Perm: share.Perm, SysFlag: share.SysFlag,
			ReadQueues: share.Read, WriteQueues: share.Write,
		})
	}
	route.OrderConf = s.registry.OrderConf(topic, shares)
	s.success(request).SendJSON(route)
	return nil
}

func (s *session) lending(q namesrv.Question) namesrv.Lending {
	s.asking.Lock()
	defer s.asking.Unlock()
	return s.registry.Lending(&s.asker, q)
}

func (s *session) clusterInfo(request *wire.Command) error {
	info := wire.ClusterInfo{Brokers: map[string]wire.BrokerData{}, Clusters: map[string][]string{}}
	for _, group := range s.registry.Groups() {
		info.Brokers[group.Name] = s.brokerData(group)
		info.Clusters[group.Cluster] = append(info.Clusters[group.Cluster], group.Name)
	}
	s.success(request).SendJSON(info)
	return nil
}

// brokerData gives an address without a host the IP that this client has already reached.
// IPv6 goes in brackets, which Go's dialler needs and Java's accepts.
func (s *session) brokerData(group namesrv.Group) wire.BrokerData {
	addresses := make(map[int64]string, len(group.Addresses))
	for id, address := range group.Addresses {
		if strings.LastIndexByte(address, ':') == 0 {
			address = net.JoinHostPort(s.conn.Local().Addr().String(), address[1:])
		}
		addresses[id] = address
	}
	return wire.BrokerData{Cluster: group.Cluster, Name: group.Name, Addresses: addresses}
}

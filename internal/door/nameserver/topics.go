package nameserver

import (
	"slices"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/wire"
)

// topics returns those on which the caller has any right.
func (s *session) topics(cluster string) []string {
	caller := s.conn.Caller()
	return slices.DeleteFunc(slices.Clone(s.registry.Topics(cluster)), func(name string) bool { return caller.OnTopic(auth.All, name) != nil })
}

func (s *session) allTopics(request *wire.Command) error {
	s.success(request).SendJSON(wire.TopicList{Topics: s.topics(namesrv.AnyCluster)})
	return nil
}

func (s *session) topicsOfCluster(request *wire.Command) error {
	p := request.Params()
	cluster := p.String("cluster")
	if p.Err != nil {
		return p.Err
	}
	s.success(request).SendJSON(wire.TopicList{Topics: s.topics(cluster)})
	return nil
}

// systemTopics lists the topics named after clusters and brokers, and a master that knows the rest.
func (s *session) systemTopics(request *wire.Command) error {
	list := wire.TopicList{Topics: []string{}}
	for _, group := range s.registry.Groups() {
		list.Topics = append(list.Topics, group.Cluster, group.Name)
		if list.BrokerAddress == "" {
			list.BrokerAddress = s.brokerData(group).Addresses[namesrv.MasterID]
		}
	}
	slices.Sort(list.Topics)
	list.Topics = slices.Compact(list.Topics)
	s.success(request).SendJSON(list)
	return nil
}

func (s *session) deleteTopic(request *wire.Command) error {
	p := request.Params()
	topic := p.String("topic")
	if p.Err != nil {
		return p.Err
	}
	s.registry.DeleteTopic(topic, string(request.Field("clusterName")))
	s.success(request).Send()
	return nil
}

func setWritable(writable bool, countField string) handler {
	return func(s *session, request *wire.Command) error {
		p := request.Params()
		brokerName := p.String("brokerName")
		if p.Err != nil {
			return p.Err
		}
		reply := s.success(request)
		reply.Int(countField, int64(s.registry.SetWritable(brokerName, writable)))
		reply.Send()
		return nil
	}
}

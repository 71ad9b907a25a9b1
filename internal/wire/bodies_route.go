package wire

import "github.com/apogee/apogee/internal/message"

// A Route tells clients where a topic's queues are.
type Route struct {
	Brokers []BrokerData `json:"brokerDatas"`
	// FilterServers is obsolete, but old Java clients fail without it.
	FilterServers struct{}    `json:"filterServerTable"`
	OrderConf     string      `json:"orderTopicConf,omitempty"`
	Queues        []QueueData `json:"queueDatas"`
}

// BrokerData lists the copies of one broker name. Id 0 is the master.
type BrokerData struct {
	Addresses map[int64]string `json:"brokerAddrs"`
	Name      string           `json:"brokerName"`
	Cluster   string           `json:"cluster"`
}

// QueueData is a topic's share on one broker name.
type QueueData struct {
	BrokerName  string       `json:"brokerName"`
	Perm        message.Perm `json:"perm"`
	ReadQueues  int          `json:"readQueueNums"`
	SysFlag     int          `json:"topicSysFlag"`
	WriteQueues int          `json:"writeQueueNums"`
}

// ClusterInfo lists every broker that a name server knows.
type ClusterInfo struct {
	Brokers  map[string]BrokerData `json:"brokerAddrTable"`
	Clusters map[string][]string   `json:"clusterAddrTable"`
}

// A TopicList is a set of topic names.
type TopicList struct {
	Topics []string `json:"topicList"`
	// BrokerAddress, if set, sends the admin client there for more system topics.
	BrokerAddress string `json:"brokerAddr,omitempty"`
}

// A TopicConfig is a topic's settings on one broker.
type TopicConfig struct {
	Name        string            `json:"topicName"`
	ReadQueues  int               `json:"readQueueNums"`
	WriteQueues int               `json:"writeQueueNums"`
	Perm        message.Perm      `json:"perm"`
	FilterType  string            `json:"topicFilterType"`
	SysFlag     int               `json:"topicSysFlag"`
	Order       bool              `json:"order"`
	Attributes  map[string]string `json:"attributes"`
}

// TopicConfigs is all the topics of a broker.
type TopicConfigs struct {
	Version DataVersion            `json:"dataVersion"`
	Topics  map[string]TopicConfig `json:"topicConfigTable"`
}

// A DataVersion changes whenever the table that it comes with does.
type DataVersion struct {
	Counter      int64 `json:"counter"` // the Go client reads it as 32 bits
	StateVersion int64 `json:"stateVersion"`
	Timestamp    int64 `json:"timestamp"`
}

package wire

// A TopicConfigList is topics to create or change.
type TopicConfigList struct {
	Topics []TopicConfig `json:"topicConfigList"`
}

// A GroupList is a set of group names.
type GroupList struct {
	Groups []string `json:"groupList"`
}

// TopicStats describe a topic's queues.
type TopicStats struct {
	Queues map[QueueKey]QueueStats `json:"offsetTable"`
	Rate   float64                 `json:"topicPutTps"`
}

// QueueStats describe one queue.
type QueueStats struct {
	First      int64 `json:"minOffset"`
	End        int64 `json:"maxOffset"`
	LastStored int64 `json:"lastUpdateTimestamp"`
}

// ConsumeStats say how far a group has got.
type ConsumeStats struct {
	Queues map[QueueKey]QueueProgress `json:"offsetTable"`
	Rate   float64                    `json:"consumeTps"`
}

// QueueProgress is how far a group has got in one queue.
type QueueProgress struct {
	End          int64 `json:"brokerOffset"`
	Committed    int64 `json:"consumerOffset"`
	Pulled       int64 `json:"pullOffset"`
	LastConsumed int64 `json:"lastTimestamp"`
}

// A Connection describes a live client.
type Connection struct {
	Address  string `json:"clientAddr"`
	ID       string `json:"clientId"`
	Language string `json:"language"`
	Version  int    `json:"version"`
}

// ProducerConnections are a producer group's clients.
type ProducerConnections struct {
	Connections []Connection `json:"connectionSet"`
}

// ConsumerConnections are a consumer group's clients and what they want.
type ConsumerConnections struct {
	Connections   []Connection            `json:"connectionSet"`
	Subscriptions map[string]Subscription `json:"subscriptionTable"`
	Style         string                  `json:"consumeType,omitempty"`
	Model         string                  `json:"messageModel"`
	From          string                  `json:"consumeFromWhere,omitempty"`
}

// Offsets are a group's offsets after a reset.
type Offsets struct {
	Queues map[QueueKey]int64 `json:"offsetTable"`
}

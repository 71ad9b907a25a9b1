package wire

// A BrokerRegistration is the body with which a broker registers.
type BrokerRegistration struct {
	Configs TopicConfigs `json:"topicConfigSerializeWrapper"`
}

// BrokerMembers tells a broker about the other copies of its name.
type BrokerMembers struct {
	Group BrokerData `json:"brokerMemberGroup"`
}

// A KVTable is a table of text by name.
type KVTable struct {
	Table map[string]string `json:"table"`
}

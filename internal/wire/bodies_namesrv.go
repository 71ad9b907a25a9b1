package wire

// Apogee's own header fields in a registration, which RocketMQ's name server ignores.
const (
	// FieldStep holds one of the steps below. Apogee's name server repeats it in its answer.
	FieldStep = "apogeeStep"
	// FieldRelays is true for a copy that passes requests on to whichever copy leads.
	FieldRelays = "apogeeRelays"
)

// A whole table of topics goes as StepBegin, any number of StepMore, and StepEnd. After that,
// on the same connection, StepChange carries only what is new or gone.
const (
	StepBegin  = "begin"
	StepMore   = "more"
	StepEnd    = "end"
	StepChange = "change"
)

// A BrokerRegistration is the body with which a broker registers.
type BrokerRegistration struct {
	Configs RegisteredTopics `json:"topicConfigSerializeWrapper"`
	Removed []string         `json:"apogeeRemovedTopics,omitempty"`
	// Spreading are those of the topics that first use has just created, and the Siblings are to get.
	Spreading []string `json:"apogeeSpreadingTopics,omitempty"`
	Siblings  []string `json:"apogeeSiblings,omitempty"`
}

// RegisteredTopics are some or all of a broker's topics.
type RegisteredTopics struct {
	TopicConfigs
	Static map[string]StaticTopic `json:"topicQueueMappingInfoMap,omitempty"`
}

// A StaticTopic is a broker's part in one of RocketMQ's static topics, which Apogee does not have.
type StaticTopic struct {
	BrokerName string `json:"bname"`
}

// BrokerMembers tells a broker about the other copies of its name.
type BrokerMembers struct {
	Group BrokerData `json:"brokerMemberGroup"`
}

// A KVTable is a table of text by name.
type KVTable struct {
	Table map[string]string `json:"table"`
}

// FieldLeaderOnly, Apogee's own, has a copy with no leader refuse to give a queue's bounds.
const FieldLeaderOnly = "apogeeLeaderOnly"

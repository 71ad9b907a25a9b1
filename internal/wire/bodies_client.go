package wire

// A HeartbeatBody lists everything that a client takes part in.
type HeartbeatBody struct {
	ClientID  string         `json:"clientID"`
	Consumers []ConsumerData `json:"consumerDataSet"`
	Producers []ProducerData `json:"producerDataSet"`
}

// ProducerData is a client's part in a producer group.
type ProducerData struct {
	Group string `json:"groupName"`
}

// ConsumerData is a client's part in a consumer group.
type ConsumerData struct {
	Group         string         `json:"groupName"`
	Style         string         `json:"consumeType"`
	Model         string         `json:"messageModel"`
	From          string         `json:"consumeFromWhere"`
	Subscriptions []Subscription `json:"subscriptionDataSet"`
}

// The values of [ConsumerData.Model].
const (
	Clustering   = "CLUSTERING"
	Broadcasting = "BROADCASTING"
)

// A Subscription is what a consumer wants of a topic. Clients also send the hashes of its tags,
// which the Go client gets wrong beyond ASCII; the expression alone is read.
type Subscription struct {
	Topic      string   `json:"topic"`
	Expression string   `json:"subString"`
	Language   string   `json:"expressionType"`
	Version    LooseInt `json:"subVersion"`
	Tags       []string `json:"tagsSet,omitempty"` // for admin tools
	// RocketMQ filters a whole group's pulls by the hashes that one member has sent.
	Hashes []LooseInt `json:"codeSet,omitempty"`
}

// A ClientCheck asks whether the broker can serve a subscription.
type ClientCheck struct {
	Subscription Subscription `json:"subscriptionData"`
}

// A ConsumerList is the ids of a group's members.
type ConsumerList struct {
	IDs []string `json:"consumerIdList"`
}

// Bits of a pull's sysFlag.
const (
	PullCommits = 1 << iota
	PullMayWait
	PullHasExpression
)

// A LockRequest asks for queues, or gives them up.
type LockRequest struct {
	Group    string  `json:"consumerGroup"`
	ClientID string  `json:"clientId"`
	Queues   []Queue `json:"mqSet"`
}

// Locks are the queues that a client has been given.
type Locks struct {
	Queues []Queue `json:"lockOKMQSet"`
}

// The outcomes of a transaction. Any other means "not known yet".
const (
	Commit   = 8
	Rollback = 12
)

// PopFromLast is the initMode of a pop whose group, if new, starts at the end.
const PopFromLast = 1

// How a classic client is to read a topic.
const (
	PullMode = "PULL"
	PopMode  = "POP"
)

// A RequestMode sets that.
type RequestMode struct {
	Topic string `json:"topic"`
	Group string `json:"consumerGroup"`
	Mode  string `json:"mode"`
}

// An AssignmentQuery asks which queues a client is to read.
type AssignmentQuery struct {
	Topic    string `json:"topic"`
	Group    string `json:"consumerGroup"`
	ClientID string `json:"clientId"`
	Strategy string `json:"strategyName"`
	Model    string `json:"messageModel"`
}

// Assignments answer that.
type Assignments struct {
	All []Assignment `json:"messageQueueAssignments"`
}

// An Assignment is one queue, or with the id -1 all of a broker's.
type Assignment struct {
	Queue Queue  `json:"messageQueue"`
	Mode  string `json:"mode"`
}

// BatchAcks acknowledge many popped messages.
type BatchAcks struct {
	Acks []BatchAck `json:"acks"`
}

// A BatchAck has a bit for each offset from Start on, the lowest first.
type BatchAck struct {
	Group    string `json:"c"`
	Topic    string `json:"t"`
	Queue    int    `json:"q"`
	Start    int64  `json:"so"`
	PoppedAt int64  `json:"pt"`
	Bits     []byte `json:"b"`
}

package gate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// A check must read a request's names exactly as its handler does.
type check func(*auth.Caller, *wire.Command) error

type rule struct {
	check  check
	change string  // what the log calls an administrative change
	serve  manager // for one that the gate answers itself
}

const (
	read  = auth.Sub | auth.Get
	use   = auth.Pub | auth.Sub | auth.Get
	write = auth.Create | auth.Update // the handler knows which
)

// rules has every request of the broker and the name server. Where only the handler can tell which
// topic a message is in, or has a list to filter, it asks the caller too.
var rules = map[wire.Code]rule{
	wire.SendMessage:      {check: sending},
	wire.SendMessageV2:    {check: sending},
	wire.SendBatchMessage: {check: sending},
	wire.SendReply:        {check: both(sending, replying)},
	wire.SendReplyV2:      {check: both(sending, replying)},
	wire.RecallMessage:    {check: onTopic(auth.Pub)},
	wire.EndTransaction:   {check: byHandler},

	wire.PullMessage:          {check: pulling(auth.Sub)},
	wire.LitePullMessage:      {check: pulling(auth.Sub)},
	wire.PopMessage:           {check: popping},
	wire.AckMessage:           {check: popping},
	wire.ChangeInvisibleTime:  {check: popping},
	wire.UpdateConsumerOffset: {check: pulling(auth.Sub | auth.Update)},
	wire.QueryConsumerOffset:  {check: pulling(read)},
	wire.SendMessageBack:      {check: onGroup(auth.Sub, "group")},
	wire.GetConsumerList:      {check: onGroup(read, "consumerGroup")},
	wire.UnregisterClient:     {check: anyUser}, // it concerns only its own connection
	wire.CheckClientConfig:    {check: anyUser}, // it only compiles a filter
	wire.Heartbeat:            {check: inBody(joining)},
	wire.LockQueues:           {check: inBody(locking)},
	wire.UnlockQueues:         {check: inBody(locking)},
	wire.BatchAckMessage: {check: inBody(func(c *auth.Caller, b wire.BatchAcks) (err error) {
		for i := 0; i < len(b.Acks) && err == nil; i++ {
			err = consumes(c, auth.Sub, b.Acks[i].Group, b.Acks[i].Topic)
		}
		return err
	})},
	wire.QueryAssignment: {check: inBody(func(c *auth.Caller, q wire.AssignmentQuery) error { return consumes(c, auth.Sub, q.Group, q.Topic) })},

	wire.GetRoute:             {check: routing},
	wire.GetMaxOffset:         {check: onTopic(use)},
	wire.GetMinOffset:         {check: onTopic(use)},
	wire.GetEarliestStoreTime: {check: onTopic(use)},
	wire.SearchOffsetByTime:   {check: onTopic(use)},
	wire.QueryMessage:         {check: onTopic(read)},
	wire.ViewMessageByID:      {check: byHandler},

	wire.GetTopicConfig:   {check: onTopic(auth.Get)},
	wire.DescribeTopic:    {check: onTopic(auth.Get | auth.Update)},
	wire.GetTopicStats:    {check: onTopic(read)},
	wire.GetGroupsOfTopic: {check: onTopic(auth.Get)},
	wire.GetGroupConfig:   {check: onGroup(auth.Get, "group")},
	wire.GetTopicsOfGroup: {check: onGroup(auth.Get, "group")},
	wire.GetConsumerConns: {check: onGroup(auth.Get, "consumerGroup")},
	wire.GetRunningInfo:   {check: onGroup(auth.Get, "consumerGroup")},
	wire.GetClientOffsets: {check: onGroup(auth.Get, "group")},
	wire.GetTimeSpans:     {check: both(onGroup(auth.Get, "group"), onTopic(read))},
	wire.GetConsumeStats:  {check: both(onGroup(auth.Get, "consumerGroup"), onListedTopics)},
	wire.GetQueueEntries: {check: both(onTopic(auth.Get), func(c *auth.Caller, r *wire.Command) error {
		if len(r.Field("consumerGroup")) == 0 {
			return nil
		}
		return onGroup(auth.Get, "consumerGroup")(c, r)
	})},

	wire.GetLiteOverview: {check: onEverything(auth.Get)},
	wire.GetLiteParent:   {check: onTopic(auth.Get)},
	wire.GetLiteTopic: {check: func(c *auth.Caller, r *wire.Command) error {
		return c.OnTopic(auth.Get, string(r.Field("parentTopic")))
	}},
	wire.GetLiteClient: {check: onGroup(auth.Get, "group")},
	wire.GetLiteGroup:  {check: onGroup(auth.Get, "group")},

	wire.GetAllTopics:       {check: byHandler},
	wire.GetTopicsOfCluster: {check: byHandler},
	wire.GetAllTopicConfigs: {check: byHandler},
	wire.GetAllGroupConfigs: {check: byHandler},
	// These have only what any route tells.
	wire.GetClusterInfo:       {check: anyUser},
	wire.GetSystemTopics:      {check: anyUser},
	wire.GetBrokerSystemTopic: {check: anyUser},

	wire.GetRuntimeInfo:     {check: onCluster(auth.Get)},
	wire.GetBrokerConfig:    {check: onCluster(auth.Get)},
	wire.GetNamesrvConfig:   {check: onCluster(auth.Get)},
	wire.GetProducerConns:   {check: onEverything(auth.Get)},
	wire.GetAllProducers:    {check: onEverything(auth.Get)},
	wire.GetAllConsumeStats: {check: onEverything(auth.Get)},
	wire.GetTraffic:         {check: onEverything(auth.Get)},
	wire.GetKVConfig:        {check: onEverything(auth.Get)},
	wire.ListKVConfig:       {check: onEverything(auth.Get)},

	wire.UpdateTopic: {change: "update a topic", check: onTopic(write)},
	wire.UpdateTopicList: {change: "update topics", check: inBody(func(c *auth.Caller, b wire.TopicConfigList) (err error) {
		for i := 0; i < len(b.Topics) && err == nil; i++ {
			err = c.OnTopic(write, b.Topics[i].Name)
		}
		return err
	})},
	wire.ExpandTopic:          {change: "expand a topic", check: inBody(func(c *auth.Caller, e growth.Expansion) error { return c.OnTopic(auth.Update, e.Topic) })},
	wire.DeleteTopicInBroker:  {change: "delete a topic", check: onTopic(auth.Delete)},
	wire.DeleteTopicInNamesrv: {change: "delete a route", check: onTopic(auth.Delete)},
	wire.UpdateGroup:          {change: "update a group", check: inBody(func(c *auth.Caller, g group.Config) error { return c.OnGroup(write, g.Name) })},
	wire.UpdateGroupList: {change: "update groups", check: inBody(func(c *auth.Caller, b struct {
		Groups []group.Config `json:"groupConfigList"`
	},
	) (err error) {
		for i := 0; i < len(b.Groups) && err == nil; i++ {
			err = c.OnGroup(write, b.Groups[i].Name)
		}
		return err
	})},
	wire.DeleteGroup:  {change: "delete a group", check: onGroup(auth.Delete, "groupName")},
	wire.ResetOffsets: {change: "reset a group", check: both(onGroup(auth.Update, "group"), onTopic(read|auth.Update))},
	wire.CloneOffsets: {change: "clone a group's offsets", check: both(onGroup(auth.Get, "srcGroup"), onGroup(auth.Update, "destGroup"))},
	wire.SetRequestMode: {change: "set a group's mode", check: inBody(func(c *auth.Caller, m wire.RequestMode) error {
		return cmp.Or(c.OnGroup(auth.Update, m.Group), c.OnTopic(read|auth.Update, m.Topic))
	})},
	wire.ConsumeDirectly: {change: "give a client a message", check: both(onEverything(auth.Get), onGroup(auth.Update, "consumerGroup"))},
	wire.PutKVConfig:     {change: "set a name server's key", check: onCluster(auth.Update)},
	wire.DeleteKVConfig:  {change: "delete a name server's key", check: onCluster(auth.Update)},
	wire.WipeWritePerm:   {change: "take a broker out of routes", check: onCluster(auth.Update)},
	wire.AddWritePerm:    {change: "put a broker back into routes", check: onCluster(auth.Update)},

	wire.ClusterCall:      {check: clusterCall},
	wire.AdminCall:        {check: nodesOnly},
	wire.RegisterBroker:   {check: nodesOnly},
	wire.UnregisterBroker: {check: nodesOnly},
	wire.BrokerHeartbeat:  {check: nodesOnly},
	wire.QueryDataVersion: {check: nodesOnly},
	wire.GetBrokerMembers: {check: nodesOnly},

	wire.CreateUser: {change: "create a user", check: supersOnly, serve: createUser},
	wire.UpdateUser: {change: "update a user", check: supersOnly, serve: updateUser},
	wire.DeleteUser: {change: "delete a user", check: supersOnly, serve: deleteUser},
	wire.CreateACL:  {change: "give a user entries", check: supersOnly, serve: putEntries},
	wire.UpdateACL:  {change: "give a user entries", check: supersOnly, serve: putEntries},
	wire.DeleteACL:  {change: "remove a user's entries", check: supersOnly, serve: removeEntries},
	wire.GetUser:    {check: superOrSelf, serve: getUser},
	wire.GetACL:     {check: superOrSelf, serve: getEntries},
	wire.ListUsers:  {check: supersOnly, serve: listUsers},
	wire.ListACLs:   {check: supersOnly, serve: listEntries},
}

func anyUser(*auth.Caller, *wire.Command) error        { return nil }
func byHandler(*auth.Caller, *wire.Command) error      { return nil }
func nodesOnly(c *auth.Caller, _ *wire.Command) error  { return c.AsNode() }
func supersOnly(c *auth.Caller, _ *wire.Command) error { return c.AsSuper() }

func superOrSelf(c *auth.Caller, r *wire.Command) error {
	if userOf(r) == c.Name() {
		return nil
	}
	return c.AsSuper()
}

func both(first, second check) check {
	return func(c *auth.Caller, r *wire.Command) error { return cmp.Or(first(c, r), second(c, r)) }
}

func onTopic(actions auth.Actions) check {
	return func(c *auth.Caller, r *wire.Command) error { return c.OnTopic(actions, string(r.Field("topic"))) }
}

func onGroup(actions auth.Actions, field string) check {
	return func(c *auth.Caller, r *wire.Command) error { return c.OnGroup(actions, string(r.Field(field))) }
}

func onCluster(actions auth.Actions) check {
	return func(c *auth.Caller, _ *wire.Command) error { return c.OnCluster(actions) }
}

func onEverything(action auth.Actions) check {
	return func(c *auth.Caller, _ *wire.Command) error { return c.OnEverything(action) }
}

func inBody[Body any](check func(*auth.Caller, Body) error) check {
	return func(c *auth.Caller, r *wire.Command) error {
		var body Body
		if err := wire.UnmarshalBody(r.Body, &body); err != nil {
			return err
		}
		return check(c, body)
	}
}

func sending(c *auth.Caller, r *wire.Command) error {
	var h wire.SendHeader
	if err := h.Decode(r); err != nil {
		return err
	}
	return c.OnTopic(auth.Pub, string(h.Topic))
}

func replying(c *auth.Caller, _ *wire.Command) error { return c.OnReplies() }

// routing lets anybody see the route that producers borrow for a new topic.
func routing(c *auth.Caller, r *wire.Command) error {
	if name := string(r.Field("topic")); name != message.TemplateTopic {
		return c.OnTopic(auth.All, name)
	}
	return nil
}

func consumes(c *auth.Caller, actions auth.Actions, name, topic string) error {
	return cmp.Or(c.OnGroup(actions, name), c.OnTopic(actions, topic))
}

func popping(c *auth.Caller, r *wire.Command) error {
	return consumes(c, auth.Sub, string(r.Field("consumerGroup")), string(r.Field("topic")))
}

// pulls lets anybody pull as a tool what may be looked at. That makes no lease, retry or dead letter.
func pulls(c *auth.Caller, actions auth.Actions, name, topic string) error {
	if group.IsTool(name) {
		return c.OnTopic(read, topic)
	}
	return consumes(c, actions, name, topic)
}

func pulling(actions auth.Actions) check {
	return func(c *auth.Caller, r *wire.Command) error {
		return pulls(c, actions, string(r.Field("consumerGroup")), string(r.Field("topic")))
	}
}

func joining(c *auth.Caller, h wire.HeartbeatBody) (err error) {
	for _, consumer := range h.Consumers {
		if !group.IsTool(consumer.Group) {
			err = cmp.Or(err, c.OnGroup(auth.Sub, consumer.Group))
		}
		for i := 0; i < len(consumer.Subscriptions) && err == nil; i++ {
			err = pulls(c, auth.Sub, consumer.Group, consumer.Subscriptions[i].Topic)
		}
	}
	return err
}

func locking(c *auth.Caller, l wire.LockRequest) error {
	err := c.OnGroup(auth.Sub, l.Group)
	for i := 0; i < len(l.Queues) && err == nil; i++ {
		err = c.OnTopic(auth.Sub, l.Queues[i].Topic)
	}
	return err
}

func onListedTopics(c *auth.Caller, r *wire.Command) (err error) {
	for name := range strings.SplitSeq(string(r.Field("topic"))+";"+string(r.Field("topicList")), ";") {
		if name != "" && err == nil {
			err = c.OnTopic(read, name)
		}
	}
	return err
}

func clusterCall(c *auth.Caller, r *wire.Command) error {
	switch name := string(r.Field("call")); {
	case cluster.IsQuestion(name):
		return c.OnCluster(auth.Get | auth.Update)
	case !cluster.IsOrder(name):
		return c.AsNode()
	}
	err := c.OnCluster(auth.Update)
	if err == nil {
		c.LogChange("change the cluster", "call", string(r.Field("call")), "argument", fmt.Sprintf("%.500s", r.Body))
	}
	return err
}

// subjectOf returns what an administrative change concerns, for the log. It has no password.
func subjectOf(r *wire.Command) string {
	var names []string
	for _, field := range []string{"topic", "group", "groupName", "consumerGroup", "srcGroup", "destGroup", "brokerName", "key", "username", "subject", "resource"} {
		if value := r.Field(field); len(value) > 0 {
			names = append(names, fmt.Sprintf("%s=%.200s", field, value))
		}
	}
	if r.Code != wire.CreateUser && r.Code != wire.UpdateUser && json.Valid(r.Body) {
		names = append(names, fmt.Sprintf("%.500s", r.Body))
	}
	return strings.Join(names, " ")
}

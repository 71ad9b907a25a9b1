// Package remoting is the broker's door for RocketMQ's classic clients and tools. It decodes a
// request, calls the broker and encodes the answer; it holds no rule of messaging.
package remoting

import (
	"net/netip"
	"sync/atomic"

	"github.com/apogee/apogee/internal/broker"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/wire"
)

// region is the one that RocketMQ's brokers report unless told otherwise. Traces carry it.
const region = "DefaultRegion"

// A Door serves the broker's ports. Set every exported field.
type Door struct {
	broker.Features
	Cluster string
	// Advertised is where clients reach the broker. Without an IP, each connection's own is used.
	Advertised netip.AddrPort
	// MaxHeldPullBytes bounds the memory of all waiting pulls.
	MaxHeldPullBytes int64

	Admin *admin.Service
	// Slave, unless nil, returns the broker id to which a lagging consumer should turn, or 0.
	Slave func(preferred int64) int64
	// Published waits a moment for name servers to have the latest changes to topics.
	Published func()
	// Settings returns what anyone may know of the broker's, under RocketMQ's names.
	Settings func() map[string]string

	heldPullBytes atomic.Int64
}

// A handler answers a request, or returns the error to answer with.
type handler func(*session, *wire.Command) error

// handlers run on the connection's reader, so they take effect in the order of their requests.
// Those that may wait for the disk are wrapped in background.
var handlers = map[wire.Code]handler{
	wire.SendMessage:      leading((*session).send),
	wire.SendMessageV2:    leading((*session).send),
	wire.SendBatchMessage: leading((*session).send),
	wire.SendReply:        leading((*session).send),
	wire.SendReplyV2:      leading((*session).send),
	wire.EndTransaction:   leading((*session).endTransaction),
	wire.RecallMessage:    leading(background((*session).recall)),

	wire.PullMessage:          (*session).pull,
	wire.LitePullMessage:      (*session).pull,
	wire.UpdateConsumerOffset: (*session).commitOffset,
	wire.LockQueues:           leading((*session).lock),
	wire.UnlockQueues:         leading((*session).unlock),
	wire.SendMessageBack:      leading(background((*session).sendBack)),
	wire.ResetOffsets:         background((*session).resetOffsets),
	wire.QueryConsumerOffset:  background((*session).queryOffset),

	wire.PopMessage:          leading((*session).pop),
	wire.AckMessage:          leading((*session).ack),
	wire.BatchAckMessage:     leading((*session).batchAck),
	wire.ChangeInvisibleTime: leading((*session).changeInvisible),
	wire.QueryAssignment:     background((*session).assignment),
	wire.SetRequestMode:      leading(background((*session).setRequestMode)),

	wire.Heartbeat:         (*session).heartbeat,
	wire.UnregisterClient:  (*session).unregister,
	wire.GetConsumerList:   (*session).consumerList,
	wire.CheckClientConfig: (*session).checkSubscription,

	wire.GetMaxOffset:         (*session).queueBound,
	wire.GetMinOffset:         (*session).queueBound,
	wire.GetEarliestStoreTime: background((*session).oldestTime),
	wire.SearchOffsetByTime:   background((*session).searchTime),
	wire.ViewMessageByID:      background((*session).viewMessage),
	wire.QueryMessage:         background((*session).queryKey),
	wire.GetQueueEntries:      background((*session).queueEntries),

	wire.UpdateTopic:          background((*session).updateTopic),
	wire.UpdateTopicList:      background((*session).updateTopics),
	wire.DeleteTopicInBroker:  background((*session).deleteTopic),
	wire.AdminCall:            leading(background((*session).adminCall)),
	wire.DescribeTopic:        (*session).describeTopic,
	wire.ExpandTopic:          background((*session).expandTopic),
	wire.GetTopicConfig:       (*session).topicConfig,
	wire.GetAllTopicConfigs:   background((*session).topicConfigs),
	wire.GetBrokerSystemTopic: (*session).systemTopics,
	wire.GetTopicStats:        background((*session).topicStats),
	wire.GetGroupsOfTopic:     (*session).groupsOfTopic,

	wire.UpdateGroup:        background((*session).updateGroup),
	wire.UpdateGroupList:    background((*session).updateGroups),
	wire.DeleteGroup:        background((*session).deleteGroup),
	wire.GetGroupConfig:     (*session).groupConfig,
	wire.GetAllGroupConfigs: background((*session).groupConfigs),
	wire.GetTopicsOfGroup:   (*session).topicsOfGroup,
	wire.GetConsumeStats:    background((*session).groupProgress),
	wire.GetConsumerConns:   (*session).consumerConnections,
	wire.GetProducerConns:   (*session).producerConnections,
	wire.GetAllProducers:    background((*session).allProducers),
	wire.GetAllConsumeStats: background((*session).allProgress),
	wire.GetTimeSpans:       background((*session).timeSpans),
	wire.CloneOffsets:       leading(background((*session).cloneOffsets)),

	wire.GetRuntimeInfo:   background((*session).runtimeInfo),
	wire.GetTraffic:       background((*session).traffic),
	wire.GetBrokerConfig:  (*session).settings,
	wire.GetRunningInfo:   asking((*session).runningInfo),
	wire.ConsumeDirectly:  asking((*session).consumeDirectly),
	wire.GetClientOffsets: asking((*session).clientOffsets),

	wire.GetLiteOverview: leading(background((*session).liteOverview)),
	wire.GetLiteParent:   leading(background((*session).liteParent)),
	wire.GetLiteTopic:    leading(background((*session).liteTopic)),
	wire.GetLiteClient:   leading(background((*session).liteClient)),
	wire.GetLiteGroup:    leading(background((*session).liteGroup)),
}

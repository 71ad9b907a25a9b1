package wire

import (
	"time"

	"github.com/apogee/apogee/internal/refusal"
)

// A Code says what a request asks for, or how a response turned out. The two sets overlap.
type Code int32

// Requests to a broker.
const (
	SendMessage          Code = 10
	PullMessage          Code = 11
	QueryMessage         Code = 12
	QueryConsumerOffset  Code = 14
	UpdateConsumerOffset Code = 15
	UpdateTopic          Code = 17
	UpdateTopicList      Code = 18
	GetAllTopicConfigs   Code = 21
	SearchOffsetByTime   Code = 29
	GetMaxOffset         Code = 30
	GetMinOffset         Code = 31
	GetEarliestStoreTime Code = 32
	ViewMessageByID      Code = 33
	Heartbeat            Code = 34
	UnregisterClient     Code = 35
	SendMessageBack      Code = 36
	EndTransaction       Code = 37
	GetConsumerList      Code = 38
	LockQueues           Code = 41
	UnlockQueues         Code = 42
	CheckClientConfig    Code = 46
	UpdateGroup          Code = 200
	GetAllGroupConfigs   Code = 201
	GetTopicStats        Code = 202
	GetConsumerConns     Code = 203
	GetProducerConns     Code = 204
	DeleteGroup          Code = 207
	GetConsumeStats      Code = 208
	DeleteTopicInBroker  Code = 215
	ResetOffsets         Code = 222
	UpdateGroupList      Code = 225
	GetGroupsOfTopic     Code = 300
	GetBrokerSystemTopic Code = 305
	SendMessageV2        Code = 310
	SendBatchMessage     Code = 320
	SendReply            Code = 324
	SendReplyV2          Code = 325
	GetTopicsOfGroup     Code = 343
	GetTopicConfig       Code = 351
	GetGroupConfig       Code = 352
	LitePullMessage      Code = 361
	RecallMessage        Code = 370
	QueryAssignment      Code = 400
	SetRequestMode       Code = 401
	PopMessage           Code = 200050
	AckMessage           Code = 200051
	ChangeInvisibleTime  Code = 200053
	BatchAckMessage      Code = 200151
)

// Requests to a broker that only tools make. It passes GetRunningInfo and ConsumeDirectly on to a client.
const (
	GetBrokerConfig    Code = 26
	GetRuntimeInfo     Code = 28
	GetClientOffsets   Code = 223
	GetTimeSpans       Code = 303
	GetRunningInfo     Code = 307
	ConsumeDirectly    Code = 309
	CloneOffsets       Code = 314
	GetTraffic         Code = 315
	GetAllConsumeStats Code = 317
	GetQueueEntries    Code = 321
	GetAllProducers    Code = 328
	GetLiteOverview    Code = 200074
	GetLiteParent      Code = 200075
	GetLiteTopic       Code = 200076
	GetLiteClient      Code = 200077
	GetLiteGroup       Code = 200078
)

// Requests about users, to a broker.
const (
	CreateUser Code = 3001
	UpdateUser Code = 3002
	DeleteUser Code = 3003
	GetUser    Code = 3004
	ListUsers  Code = 3005
	CreateACL  Code = 3006
	UpdateACL  Code = 3007
	DeleteACL  Code = 3008
	GetACL     Code = 3009
	ListACLs   Code = 3010
)

// ClientPatience is how long a broker waits for a client's answer.
const ClientPatience = 10 * time.Second

// Apogee's own requests to a broker, from other brokers and from its command line.
const (
	ClusterCall   Code = 9100
	DescribeTopic Code = 9101
	ExpandTopic   Code = 9102
	AdminCall     Code = 9103
)

// Requests from a broker to a client.
const (
	CheckTransaction     Code = 39
	NotifyMembersChanged Code = 40
	AskClientOffsets     Code = 221
	PushReply            Code = 326
)

// Requests to a name server.
const (
	PutKVConfig          Code = 100
	GetKVConfig          Code = 101
	DeleteKVConfig       Code = 102
	RegisterBroker       Code = 103
	UnregisterBroker     Code = 104
	GetRoute             Code = 105
	GetClusterInfo       Code = 106
	WipeWritePerm        Code = 205
	GetAllTopics         Code = 206
	DeleteTopicInNamesrv Code = 216
	ListKVConfig         Code = 219
	GetTopicsOfCluster   Code = 224
	GetSystemTopics      Code = 304
	GetNamesrvConfig     Code = 319
	QueryDataVersion     Code = 322
	AddWritePerm         Code = 327
	GetBrokerMembers     Code = 901
	BrokerHeartbeat      Code = 904
)

// Responses.
const (
	Success              Code = 0
	SystemError          Code = 1
	SystemBusy           Code = 2
	NotSupported         Code = 3
	SlaveNotAvailable    Code = 11
	FlushSlaveTimeout    Code = 12
	MessageIllegal       Code = 13
	ServiceNotAvailable  Code = 14
	NoPermission         Code = 16
	TopicNotExist        Code = 17
	PullNotFound         Code = 19
	PullRetryImmediately Code = 20
	PullOffsetMoved      Code = 21
	QueryNotFound        Code = 22
	SubscriptionInvalid  Code = 23
	SubscriptionNotExist Code = 24
	GroupNotExist        Code = 26
	InvalidParameter     Code = 29
	ConsumerNotOnline    Code = 206
	ConsumerTimeout      Code = 207
	NoMessage            Code = 208
	PollingFull          Code = 209
	PollingTimeout       Code = 210
	FlushDiskTimeout     Code = 10
	GoAway               Code = 1500
	IllegalOperation     Code = 604
)

var refusalCodes = [...]Code{
	refusal.Internal:        SystemError,
	refusal.Invalid:         InvalidParameter,
	refusal.IllegalMessage:  MessageIllegal,
	refusal.Forbidden:       NoPermission,
	refusal.Unsupported:     NotSupported,
	refusal.Unavailable:     ServiceNotAvailable, // every client retries this one elsewhere
	refusal.NoTopic:         TopicNotExist,
	refusal.NoGroup:         GroupNotExist,
	refusal.NoSubscription:  SubscriptionNotExist,
	refusal.BadSubscription: SubscriptionInvalid,
	refusal.NotOnline:       ConsumerNotOnline,
	refusal.NotFound:        QueryNotFound,
	refusal.Settled:         IllegalOperation,
	refusal.StaleHandle:     NoMessage,
	refusal.WrongType:       MessageIllegal,
	refusal.Crowded:         PollingFull,
	refusal.OverQuota:       NoPermission,
	refusal.Unauthenticated: NoPermission,
	refusal.Throttled:       SystemBusy,
}

// CodeOf returns the response code that tells a client about err.
func CodeOf(err error) Code { return refusalCodes[refusal.KindOf(err)] }

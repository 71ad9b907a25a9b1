package brokerconf

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
)

// A rule judges the value of a key that stands for no flag. It refuses where going on could expose,
// lose or wrongly deliver messages, or fail sends that work on RocketMQ. It warns of other changes.
type rule func(value string, s situation) verdict

type situation struct {
	*server.Config
	file *File
}

type verdict struct {
	level  int
	reason string // what Apogee does instead, and the cure
}

const (
	harmless = iota
	warned
	refused
)

func warn(format string, args ...any) verdict { return verdict{warned, fmt.Sprintf(format, args...)} }
func refuse(format string, args ...any) verdict {
	return verdict{refused, fmt.Sprintf(format, args...)}
}

var (
	noLightQueues  = refuse("Apogee has no light message queues; keep those on a RocketMQ broker, and remove the key")
	noTimerPause   = refuse("Apogee cannot hold delayed messages back, and delivers them when due; remove the key to accept that")
	noDiscovery    = warn("Apogee registers only with the name servers that namesrvAddr lists; list them all")
	noActingMaster = warn("a slave fires no timers and checks no transactions while its master is down; use peers for automatic failover")
	noPreference   = warn("any of the peers can be elected; `apogee cluster transfer` moves the leadership")
	listsTopics    = warn("Apogee lists its topics for anyone who asks")
)

var rules = byLooseKey(map[string]rule{
	"aclEnable":                   accessControl,
	"authenticationEnabled":       accessControl,
	"authorizationEnabled":        accessControl,
	"useTLS":                      tlsBetweenNodes,
	"tls.enable":                  tlsBetweenNodes,
	"tls.client.authServer":       tlsBetweenNodes,
	"tls.server.authClient":       verifiesClients,
	clientAuth:                    clientCertificates,
	"tls.server.trustCertPath":    clientAuthorities,
	"tls.server.mode":             unless(refuse("it must be enforcing, permissive or disabled"), "enforcing", "permissive", "disabled"),
	"tls.config.file":             unless(refuse("Apogee reads no second file; copy that one's keys into this one, and remove the key"), ""),
	"brokerPermission":            number(permission),
	"autoCreateSubscriptionGroup": when(false, refuse("Apogee lets any consumer create its group; remove the key to accept that")),
	"rejectTransactionMessage":    when(true, refuse("Apogee always takes transactional messages; remove the key to accept that")),
	"rejectPullConsumerEnable":    when(true, refuse("Apogee always serves pull consumers; remove the key to accept that")),
	"startAcceptSendRequestTimeStamp": outside(0, 0,
		refuse("Apogee takes sends as soon as it starts; remove the key, and start it when sends are wanted")),
	"timerStopEnqueue": when(true, noTimerPause),
	"timerStopDequeue": when(true, noTimerPause),

	"enableLmq":           when(true, noLightQueues),
	"enableMultiDispatch": when(true, noLightQueues),
	"messageStorePlugIn": unless(
		refuse("Apogee runs no plug-ins, and keeps messages only in its data directory; size that for them, then remove the key"), ""),
	"duplicationEnable": when(true, refuse("Apogee's log is copied only by Apogee; use a slave or peers, and remove the key")),
	"defaultMessageRequestMode": unless(
		refuse("Apogee has no POP consumption; remove the key, and consumers pull"), "PULL"),
	"storePathCommitLog":        logPath,
	"storePathDLedgerCommitLog": logPath,
	"maxMessageSize":            number(messageSize),

	"transactionTimeOut":  number(firstCheck),
	"transactionCheckMax": outside(15, 15, warn("Apogee never drops an undecided transaction, and checks it every 10 minutes after the 15th time")),
	// The default is 30 s in some releases and 60 s in others.
	"transactionCheckInterval": unless(warn("Apogee checks an undecided transaction every 30 s"), "30000", "60000"),
	"defaultTopicQueueNums": outside(4, 8,
		warn("a topic that its first use creates has 4 queues, or the 1 to 8 that its producer asks for; create other topics beforehand")),
	"timerMaxDelaySec":                   outside(0, 400*24*60*60, warn("Apogee refuses a delay of over 400 days")),
	"msgTraceTopicName":                  unless(warn("Apogee provides only RMQ_SYS_TRACE_TOPIC; create this one like any topic"), "RMQ_SYS_TRACE_TOPIC"),
	"disableConsumeIfConsumerReadSlowly": when(true, warn("Apogee goes on serving a group however far it lags")),
	"metricsExporterType":                unless(warn("Apogee does not export RocketMQ's metrics; alerts that rely on them see nothing"), "DISABLE"),
	"socksProxyConfig":                   unless(warn("Apogee connects to other servers directly"), "", "{}"),
	"fetchNamesrvAddrByAddressServer":    when(true, noDiscovery),
	"fetchNameSrvAddrByDnsLookup":        when(true, noDiscovery),

	"inSyncReplicas":           number(copies),
	"minInSyncReplicas":        number(leastCopies),
	"allAckInSyncStateSet":     when(true, warn("a send waits for a majority of peers, or for one slave of a SYNC_MASTER, not for every copy")),
	"enableAutoInSyncReplicas": when(true, warn("Apogee never waits for fewer copies because some are down")),
	"enableSlaveActingMaster":  when(true, noActingMaster),
	"enableRemoteEscape":       when(true, noActingMaster),
	"asyncLearner":             when(true, warn("each of the peers votes and can be elected; leave this broker out of peers if it must not")),
	"preferredLeaderId":        unless(noPreference, ""),
	"brokerElectionPriority":   unless(noPreference, "2147483647"),
	"haListenPort":             number(replicationPort),
	"haMasterAddress":          unless(warn("a slave finds its master through the name servers"), ""),
	"brokerIP2":                replicationHost,
	dledgerPeers:               idlePeers,

	"enableControllerInNamesrv": when(true, warn("Apogee's name server has no controller; RocketMQ's brokers need theirs elsewhere, and Apogee's use peers")),
	"enableAllTopicList":        when(false, listsTopics),
	"enableTopicList":           when(false, listsTopics),
})

func byLooseKey(byName map[string]rule) map[string]rule {
	byKey := map[string]rule{}
	for name, r := range byName {
		byKey[loose(name)] = r
	}
	return byKey
}

// when judges a switch. Java reads "yes" as false, which its writer did not mean.
func when(state bool, v verdict) rule {
	return func(value string, _ situation) verdict {
		switch strings.ToLower(value) {
		case strconv.FormatBool(state):
			return v
		case strconv.FormatBool(!state):
			return verdict{}
		}
		return refuse("it must be true or false")
	}
}

func unless(v verdict, usual ...string) rule {
	return func(value string, _ situation) verdict {
		if slices.ContainsFunc(usual, func(u string) bool { return strings.EqualFold(u, value) }) {
			return verdict{}
		}
		return v
	}
}

func number(judge func(int64, situation) verdict) rule {
	return func(value string, s situation) verdict {
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil {
			return refuse("it must be a whole number")
		}
		return judge(n, s)
	}
}

func outside(least, most int64, v verdict) rule {
	return number(func(n int64, _ situation) verdict {
		if n < least || n > most {
			return v
		}
		return verdict{}
	})
}

func permission(bits int64, _ situation) verdict {
	const readAndWrite = 6
	if bits < 0 || bits&readAndWrite != readAndWrite {
		return refuse("Apogee cannot take rights from a whole broker; set them on its topics (mqadmin updateTopic -p), then remove the key")
	}
	return verdict{}
}

func messageSize(bytes int64, _ situation) verdict {
	switch {
	case bytes > message.MaxBodyBytes:
		return refuse("Apogee refuses a body of over %d bytes; make sure that producers send none, then remove the key", message.MaxBodyBytes)
	case bytes < message.MaxBodyBytes:
		return warn("Apogee takes bodies of up to %d bytes; set the limit in producers", message.MaxBodyBytes)
	}
	return verdict{}
}

// An early check can find no trace of a local transaction that is still running, and roll it back.
func firstCheck(millis int64, _ situation) verdict {
	const ours = 6000
	switch {
	case millis > ours:
		return refuse("Apogee first checks a transaction after 6 s; have producers that need longer " +
			"set the property CHECK_IMMUNITY_TIME_IN_SECONDS, then remove the key")
	case millis < ours:
		return warn("Apogee first checks a transaction after 6 s, unless its property CHECK_IMMUNITY_TIME_IN_SECONDS says otherwise")
	}
	return verdict{}
}

// copiesAwaited is how many copies have a message when its send is answered, the master's included.
func (s situation) copiesAwaited() int64 {
	switch {
	case len(s.Peers) > 0:
		return int64(len(s.Peers)/2 + 1)
	case s.BrokerRole == server.AsyncMaster:
		return 1
	}
	return 2 // a slave's file is judged as its master's would be
}

func copies(n int64, s situation) verdict {
	if n < 2 && len(s.Peers) == 0 && s.BrokerRole == server.SyncMaster {
		return warn("a SYNC_MASTER always waits for a slave; use ASYNC_MASTER if it should not")
	}
	return leastCopies(n, s)
}

func leastCopies(n int64, s situation) verdict {
	switch awaited := s.copiesAwaited(); {
	case n <= awaited:
		return verdict{}
	case n == 2 && len(s.Peers) == 0: // RocketMQ's does not wait either
		return warn("an ASYNC_MASTER waits for no slave; use SYNC_MASTER if it should")
	default:
		return refuse("a send would be answered once %d of the copies have it; peers wait for a majority, so list %d of them, or lower the key", awaited, 2*n-1)
	}
}

func replicationPort(port int64, s situation) verdict {
	if port > 0 && port != int64(s.BrokerPort)+1 {
		return warn("Apogee derives its ports from listenPort, and does not listen on this one; check firewalls and port mappings")
	}
	return verdict{}
}

func replicationHost(host string, s situation) verdict {
	return unless(warn("copies reach this broker at the same address as clients do, which brokerIP1 sets"), "", s.Advertise)(host, s)
}

func idlePeers(list string, s situation) verdict {
	if list != "" && len(s.Peers) == 0 {
		return warn("it has no effect without %s=true, so this broker elects no master", dledgerMode)
	}
	return verdict{}
}

// A log apart from the root is there for the sake of its disk, which Apogee would leave empty while
// it filled another.
func logPath(list string, s situation) verdict {
	inFile, _ := s.file.setting("data-dir") // a flag that replaces this root moves the log with it
	for dir := range strings.SplitSeq(list, ",") {
		if dir != "" && !within(dir, s.DataDir) && !within(dir, inFile.Value) {
			return refuse("Apogee keeps its log in its data directory, which is %s; "+
				"set storePathRootDir to a new directory on the disk that is meant for messages, and remove this key", s.DataDir)
		}
	}
	return verdict{}
}

func within(dir, root string) bool {
	tidy := func(p string) string {
		return strings.TrimSuffix(path.Clean(strings.ReplaceAll(strings.TrimSpace(p), `\`, "/")), "/") + "/"
	}
	return root != "" && strings.HasPrefix(tidy(dir), tidy(root))
}

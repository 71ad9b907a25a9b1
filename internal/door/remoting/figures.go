package remoting

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/version"
	"github.com/apogee/apogee/internal/wire"
)

// These requests ask for a broker's own figures and settings.

// javaOnly are figures of RocketMQ's thread pools and locks, which mqadmin would print as "null".
var javaOnly = []string{
	"sendThreadPoolQueueSize", "pullThreadPoolQueueSize", "ackThreadPoolQueueSize", "pageCacheLockTimeMills",
	"sendThreadPoolQueueHeadWaitTimeMills", "pullThreadPoolQueueHeadWaitTimeMills", "ackThreadPoolQueueHeadWaitTimeMills",
}

func decimal(n float64) string { return strconv.FormatFloat(n, 'f', 4, 64) }

func (s *session) runtimeInfo(request *wire.Command) error {
	v, err := s.Admin.Vitals()
	diskRatio := decimal(float64(v.Space.Used) / float64(max(v.Space.Used+max(v.Space.Free, 0), 1)))
	table := map[string]string{}
	for key, value := range map[string]any{
		"brokerVersionDesc": "Apogee/" + version.String(), "brokerVersion": wire.Version, "brokerActive": v.Leads, "bootTimestamp": v.Began.UnixMilli(),

		"putTps": decimal(v.In.Rate()), "getTotalTps": decimal(v.Out.Rate()), "getTransferredTps": decimal(v.Out.Rate()),
		"getTransferedTps": decimal(v.Out.Rate()), // as RocketMQ 4 has it

		"msgPutTotalYesterdayMorning": v.In.Yesterday, "msgPutTotalTodayMorning": v.In.Today, "msgPutTotalTodayNow": v.In.Messages,
		"msgGetTotalYesterdayMorning": v.Out.Yesterday, "msgGetTotalTodayMorning": v.Out.Today, "msgGetTotalTodayNow": v.Out.Messages,
		"putMessageTimesTotal": v.In.Messages, "putMessageSizeTotal": v.In.Bytes,
		"putMessageAverageSize": decimal(float64(v.In.Bytes) / float64(max(v.In.Messages, 1))),

		"commitLogDiskRatio": diskRatio, "consumeQueueDiskRatio": diskRatio, "commitLogMaxOffset": v.NextLogOffset,
		// A timer is scheduled as it is stored, so none waits for that.
		"timerReadBehind": int64(v.TimersLate.Seconds()), "timerOffsetBehind": 0, "timerCongestNum": v.Timers,
	} {
		table[key] = fmt.Sprint(value)
	}
	for _, key := range javaOnly {
		table[key] = "-"
	}
	if v.EarliestStored != 0 {
		table["earliestMessageTimeStamp"] = fmt.Sprint(v.EarliestStored)
	}
	if v.Timers == admin.MaxTimersCounted {
		table["timerCongestNumNote"] = "at least that many; the count stops there"
	}
	return s.answer(request, wire.KVTable{Table: table}, err)
}

func (s *session) traffic(request *wire.Command) (err error) {
	params := request.Params()
	name, key := params.String("statsName"), params.String("statsKey")
	var r meter.Reading
	switch topic, group, _ := strings.Cut(key, "@"); name {
	case "TOPIC_PUT_NUMS":
		r, err = s.Admin.Sent(key)
	case "GROUP_GET_NUMS":
		r, err = s.Admin.Delivered(topic, group)
	case "BROKER_PUT_NUMS":
		r = s.Meter.Totals()[meter.In]
	case "BROKER_GET_NUMS":
		r = s.Meter.Totals()[meter.Out]
	default:
		err = refusal.Unsupported.Errorf("Apogee has no counter %.60q; use TOPIC_PUT_NUMS, GROUP_GET_NUMS, BROKER_PUT_NUMS or BROKER_GET_NUMS, or read /metrics", name)
	}
	window := func(p meter.Period) wire.TrafficWindow {
		return wire.TrafficWindow{Sum: r.Recent[p].Messages, Rate: r.Recent[p].Rate()}
	}
	return s.answer(request, wire.Traffic{Minute: window(meter.Minute), Hour: window(meter.Hour), Day: window(meter.Day)}, cmp.Or(params.Err, err))
}

func (s *session) settings(request *wire.Command) error {
	s.conn.Reply(request.Header, wire.Success).SendBuffer(&buffer.Buffer{B: wire.MarshalSettings(s.Settings())})
	return nil
}

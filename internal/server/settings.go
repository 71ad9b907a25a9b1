package server

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/store"
)

// settings returns what RocketMQ's tools are told of a copy, under broker.conf's names. Anyone who
// can connect may read them, so they are listed one by one, and none is a path or a secret.
func (c *site) settings(s *store.Store) map[string]string {
	id, role := placeOf(s.Replica().Status(), s.Leads())
	settings := map[string]string{}
	for key, value := range map[string]any{
		"brokerClusterName": c.Cluster, "brokerName": c.name, "brokerId": id, "brokerRole": role, "listenPort": c.advertised.Port(),
		"brokerIP1": c.advertisedHost, "namesrvAddr": strings.Join(c.NameServers, ";"),
		"flushDiskType": strings.ToUpper(c.Flush) + "_FLUSH", "fileReservedTime": strconv.FormatFloat(c.retention.Hours(), 'f', -1, 64),
		"autoCreateTopicEnable": c.AutoCreateTopics, "slaveReadEnable": c.SlaveRead, "messageDelayLevel": c.DelayLevels,

		// These cannot be set otherwise.
		"maxMessageSize": message.MaxBodyBytes, "autoCreateSubscriptionGroup": true, "enablePropertyFilter": true,
		"recallMessageEnable": true, "traceOn": true, "traceTopicEnable": true,
	} {
		if text := fmt.Sprint(value); text != "" {
			settings[key] = text
		}
	}
	return settings
}

// placeOf goes by the roster, since elections and promotions outdate the configuration.
func placeOf(status *replica.Status, leads bool) (id int64, role string) {
	if role = AsyncMaster; !leads {
		role = Slave
	}
	for i := 0; status.Roster != nil && i < len(status.Roster.Members); i++ {
		if m := status.Roster.Members[i]; !leads && m.ID == status.ID {
			id = m.Number
		} else if leads && (status.Roster.Sync || m.Voter && m.ID != status.ID) {
			role = SyncMaster
		}
	}
	return id, role
}

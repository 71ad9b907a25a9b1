package wire

import (
	"slices"

	"github.com/apogee/apogee/internal/refusal"
)

// declined are the requests of RocketMQ's tools that Apogee knows and does not take. Some go to
// whichever address the operator gives, so every port answers them alike.
var declined = []struct {
	codes []Code
	why   string
}{
	{[]Code{25, 318}, "Apogee's settings cannot be changed over the network; change its flags or its file, and restart it"},
	{[]Code{306, 316, 329}, "this does not apply to Apogee, which frees expired messages and deleted topics by itself, index and all; " +
		"to free more, shorten a topic's reserve.time or --retention"},
	{[]Code{354, 355}, "this does not apply to Apogee, which has no RocksDB; use mqadmin exportMetadata for topics and groups, or apogee check for its files"},
	{[]Code{200056}, "this does not apply to Apogee, which keeps POP's state in one way only; use mqadmin consumerProgress to see what is in flight"},
	{[]Code{5001}, "this does not apply to Apogee, which has one engine for timers; there is nothing to switch"},
	{[]Code{200079}, "this does not apply to Apogee, whose clients of lite topics are woken as messages arrive; if one is stuck, use apogee group explain"},
	{[]Code{513}, "static topics do not apply to Apogee; use apogee topic expand, which adds queues without reordering any key"},
	{[]Code{902, 903}, "this does not apply to Apogee, which has no broker container; start or stop an apogee broker, or use apogee cluster add and remove"},
	{[]Code{907, 1005, 1006, 1007}, "this does not apply to Apogee, whose brokers replicate by Raft and need no controller; " +
		"use apogee cluster status, and to change it apogee cluster transfer, promote or remove"},
	{[]Code{908, 1002, 1009, 1010, 1011}, "this does not apply to Apogee, whose brokers elect their master and repair their logs themselves; " +
		"use apogee cluster transfer, promote or remove"},
	{[]Code{2001, 2002, 2003, 2004}, "this does not apply to Apogee, which has no settings for reading cold data; use --slave-read to move such reads off the master"},
	{[]Code{50, 51, 52, 53, 54}, "RocketMQ 4's ACL requests are not supported; use apogee user, which imports plain_acl.yml, or mqadmin 5.3 or later"},
	{[]Code{CreateUser, UpdateUser, DeleteUser, GetUser, ListUsers, CreateACL, UpdateACL, DeleteACL, GetACL, ListACLs},
		"this server is open to all, so it has no users; start it with APOGEE_ADMIN_PASSWORD"},
}

// Unsupported returns the refusal of a request that a port has no handler for.
func Unsupported(code Code) error {
	for _, d := range declined {
		if slices.Contains(d.codes, code) {
			return refusal.Unsupported.Errorf("%s", d.why)
		}
	}
	return refusal.Unsupported.Errorf("request code %d is not supported on this port of Apogee", code)
}

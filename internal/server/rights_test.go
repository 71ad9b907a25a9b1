package server_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/apogee/apogee/internal/auth"
	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	httpdoor "github.com/apogee/apogee/internal/door/http"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

// Every user has the same password.
const password, clusterSecret = "correct-horse", "the nodes' own long secret"

func closed(c *server.Config) { c.AdminPassword, c.Insecure = password, false }

func (c *client) as(user string) *client {
	c.As = wire.Credentials{AccessKey: user, SecretKey: password}
	return c
}

func (m *machine) admin() browser { return m.browser().as(auth.Admin, password) }

// addUser takes entries such as "Topic:orders Pub,Sub".
func (m *machine) addUser(name string, entries ...string) {
	m.t.Helper()
	for i, entry := range entries {
		resource, actions, _ := strings.Cut(entry, " ")
		entries[i] = fmt.Sprintf(`{"resource":%q,"actions":["%s"]}`, resource, strings.ReplaceAll(actions, ",", `","`))
	}
	m.admin().api("PUT /users/"+name, fmt.Sprintf(`{"password":%q,"put":[%s]}`, password, strings.Join(entries, ","))).has("name=" + name)
}

type signing struct{ user, password string }

func (signing) RequireTransportSecurity() bool { return false }

func (s signing) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	date, authorization := auth.SignDate(s.user, s.password, time.Now().Add(8*time.Hour)) // as in Beijing
	return map[string]string{auth.DateHeader: date, "authorization": authorization}, nil
}

func (m *machine) sdkOf(user string) *sdk {
	return m.sdk(grpc.WithPerRPCCredentials(signing{user, password}))
}

// A shop has a message, a timer, a transaction and a dead letter on "orders", which "billing" reads.
// Its user "rival" may do anything with topics and groups of its own.
type shop struct {
	*machine
	owner *client
	half  fields
	sent  wire.Record
}

func inShop(t *testing.T, story func(s shop)) {
	inWorld(t, func(w *world) {
		w.closed = true
		s := shop{machine: w.machine(server.Serve).start()}
		w.ready(s.machine)
		s.addUser("shop", "Topic:orders Pub,Sub", "Group:billing Sub", "Group:readers Sub")
		s.addUser("rival", "Topic:rival* All", "Group:rival* All")
		s.owner = s.dial().as("shop")
		s.owner.heartbeat("owner", pushConsumer("billing", "orders", "*"))
		s.owner.send("orders", 0, "confidential", message.Keys, "k").OK()
		s.owner.send("orders", 0, "confidential", "TIMER_DELAY_SEC", "9999").OK()
		s.sent, s.half = recordsOf(w.t, s.owner.Call(wire.PullMessage, pullFields("billing", "orders", 0, 0), nil).OK())[0], s.owner.half("confidential")
		s.owner.sendBack(s.sent, fields{"delayLevel": -1})
		story(s)
	})
}

// unchanged returns a check that nothing has been written meanwhile. A log offset counts every record.
func (s shop) unchanged() func() {
	next := func() int64 { return logOffsetOf(s.t, s.owner.send("orders", 1, "mark").OK().Fields["msgId"]) }
	view := func() string {
		return s.admin().api("GET /groups/billing").at("clients") + s.routeOfAs("orders") + s.admin().api("GET /users").text +
			s.admin().api("GET /transactions").at("messages.*.id")
	}
	rows := func() string {
		return s.admin().api("GET /topics?all=true").at("topics.*.name") + s.admin().api("GET /groups?all=true").at("groups.*.name")
	}
	seen, before := view()+rows(), next()
	return func() {
		s.t.Helper()
		want(s.t, "records written meanwhile", next()-before-1, 0)
		want(s.t, "what an administrator sees", view()+rows(), seen)
	}
}

func (s shop) routeOfAs(topic string) string {
	return string(s.world.dial(s.at(9876)).as("shop").Call(wire.GetRoute, fields{"topic": topic}, nil).OK().Body)
}

// aimed is a request of any code that names what is the shop's in every way that there is.
func (s shop) aimed(code wire.Code) (fields, any) {
	f := fields{
		"queueId": 0, "offset": s.sent.LogOffset, "commitOrRollback": wire.Commit, "username": "shop", "subject": "User:shop", "call": "order",
		"brokerName": "broker-a", "cluster": "DefaultCluster", "topic": "orders",
	}
	for _, name := range []string{"group", "consumerGroup", "groupName", "srcGroup", "destGroup"} {
		f[name] = "billing"
	}
	maps.Copy(f, s.half)
	group, topic := map[string]any{"groupName": "billing"}, map[string]any{"topicName": "orders"}
	bodies := map[wire.Code]any{
		wire.Heartbeat:       wire.HeartbeatBody{ClientID: "x", Consumers: []wire.ConsumerData{pushConsumer("billing", "orders", "*")}},
		wire.BatchAckMessage: wire.BatchAcks{Acks: []wire.BatchAck{{Group: "billing", Topic: "orders"}}},
		wire.UpdateGroupList: map[string]any{"groupConfigList": []any{group}},
		wire.UpdateTopicList: map[string]any{"topicConfigList": []any{topic}},
	}
	if body, special := bodies[code]; special {
		return f, body
	}
	return f, map[string]any{"topic": "orders", "consumerGroup": "billing", "groupName": "billing"}
}

// served returns the codes that an open server has a handler for, by port.
func served(w *world) map[int][]wire.Code {
	w.closed = false
	open, found := w.machine(server.Serve).start(), map[int][]wire.Code{}
	w.ready(open)
	for _, port := range []int{9876, 10911} {
		c := w.dial(open.at(port))
		for _, span := range [][2]wire.Code{{0, 10_000}, {200_000, 201_000}} {
			for code := span[0]; code < span[1]; code++ {
				if c.Call(code, nil, nil).Remark != wire.Unsupported(code).Error() || wire.CreateUser <= code && code <= wire.ListACLs {
					found[port] = append(found[port], code)
				}
			}
		}
	}
	return found
}

func TestEveryRequestCodeHasARule(t *testing.T) {
	// These show a user only what it may see.
	forAnyUser := []wire.Code{
		wire.UnregisterClient, wire.CheckClientConfig, wire.GetClusterInfo, wire.GetSystemTopics, wire.GetBrokerSystemTopic,
		wire.GetAllTopics, wire.GetTopicsOfCluster, wire.GetAllTopicConfigs, wire.GetAllGroupConfigs,
	}
	inShop(t, func(s shop) {
		byPort := served(s.world)
		defer s.unchanged()()
		for port, all := range byPort {
			for _, code := range all {
				f, body := s.aimed(code)
				guesser := s.world.dial(s.at(port)).as("rival")
				guesser.Call(wire.CheckClientConfig, nil, nil) // so that its guesses are not counted
				guesser.As.SecretKey = "wrong"
				for who, c := range map[string]*client{"nobody": s.world.dial(s.at(port)), "a guesser": guesser, "a rival": s.world.dial(s.at(port)).as("rival")} {
					reply := c.Call(code, f, body)
					if text := string(reply.Body); strings.Contains(text, "orders") || strings.Contains(text, "billing") {
						s.t.Errorf("code %d told %s: %s", code, who, text)
					} else if reply.Code == wire.NotSupported {
						s.t.Errorf("code %d has no rule", code)
					} else if reply.Code != wire.NoPermission && (who != "a rival" || !slices.Contains(forAnyUser, code)) {
						s.t.Errorf("code %d from %s: got %d %s", code, who, reply.Code, reply.Remark)
					}
				}
			}
		}
		want(s.t, "both ports were walked", len(byPort[9876]) > 15 && len(byPort[10911]) > 60, true)
	})
}

func TestEveryCallOfAnSDKHasARule(t *testing.T) {
	group, topic := named("billing"), named("orders")
	requests := map[string]any{
		"QueryRoute": &pb.QueryRouteRequest{Topic: topic}, "QueryAssignment": &pb.QueryAssignmentRequest{Group: group, Topic: topic},
		"Heartbeat": &pb.Presence{Group: group}, "NotifyClientTermination": &pb.Presence{Group: group},
		"SendMessage": &pb.SendRequest{Messages: []*pb.Message{{Topic: topic}}}, "EndTransaction": &pb.EndTransactionRequest{Topic: topic},
		"RecallMessage": &pb.RecallRequest{Topic: topic}, "AckMessage": &pb.AckRequest{Group: group, Topic: topic},
		"ChangeInvisibleDuration": &pb.ChangeRequest{Group: group, Topic: topic}, "ForwardMessageToDeadLetterQueue": &pb.DeadLetterRequest{Group: group, Topic: topic},
		"SyncLiteSubscription": &pb.LiteRequest{Group: group, Topic: topic},
		"ReceiveMessage":       &pb.ReceiveRequest{Group: named("rival"), MessageQueue: &pb.MessageQueue{Topic: topic}},
		"Telemetry": &pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: &pb.Settings{
			PubSub: &pb.Settings_Publishing{Publishing: &pb.Publishing{Topics: []*pb.Resource{topic}}},
		}}},
	}
	inShop(t, func(s shop) {
		defer s.unchanged()()
		for _, method := range grpcdoor.Methods() {
			if requests[method] == nil {
				s.t.Fatalf("%s is not tested", method)
			}
			time.Sleep(100 * time.Millisecond)
			wrong := s.sdk(grpc.WithPerRPCCredentials(signing{auth.Admin + "x", "wrong"}))
			for c, allowed := range map[*sdk][]pb.Code{
				s.sdk(): {pb.Code_UNAUTHORIZED}, wrong: {pb.Code_UNAUTHORIZED, pb.Code_TOO_MANY_REQUESTS}, s.sdkOf("rival"): {pb.Code_FORBIDDEN},
			} {
				ctx, cancel := c.context(time.Second)
				stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+grpcdoor.Service+"/"+method)
				s.must(err)
				_ = stream.SendMsg(requests[method]) // it may have been refused already
				var answer pb.Outcome                // every answer begins with its status
				if s.must(stream.RecvMsg(&answer)); !slices.Contains(allowed, answer.GetStatus().GetCode()) {
					s.t.Errorf("%s: got %v, want %v", method, answer.GetStatus(), allowed)
				}
				cancel()
			}
		}
	})
}

func TestEveryHTTPRouteHasARule(t *testing.T) {
	_, description := httpdoor.NewAPI(nil)
	inShop(t, func(s shop) {
		defer s.unchanged()()
		names := strings.NewReplacer("{topic}", "orders", "{group}", "billing", "{user}", "shop", "{broker}", "broker-a", "{logOffset}", fmt.Sprint(s.half["commitLogOffset"]))
		requests := []string{"GET /", "GET /topics/orders", "GET /metrics", "GET /debug/pprof/", "GET /static/../topics"}
		for path, item := range description.Paths {
			for method, op := range map[string]bool{"GET": item.Get != nil, "PUT": item.Put != nil, "POST": item.Post != nil, "PATCH": item.Patch != nil, "DELETE": item.Delete != nil} {
				if op && !strings.HasSuffix(path, "/session") {
					requests = append(requests, method+" "+names.Replace(path))
				}
			}
		}
		for _, request := range requests {
			s.browser().call(request, "{}").says(401)
			if a := s.browser().as("nobody", "wrong").call(request, "{}"); a.status != 429 {
				a.says(401)
			}
			s.browser().as("rival", password).call(request, "{}").says(403, "rival")
		}
		s.browser().call("GET /healthz", "").says(200)
	})
}

func TestARivalCannotGoThroughWhatIsItsOwn(t *testing.T) {
	inShop(t, func(s shop) {
		rival, h := s.dial().as("rival"), s.browser().as("rival", password)
		rival.heartbeat("owner", pushConsumer("rival", "rival", "*")) // with the owner's id and producer group
		forged := rival.send("%DLQ%rival", 0, "x", message.RetryTopic, "orders", message.UniqueID, "k").OK().Fields["msgId"]
		h.api("GET /trace?topic=%25DLQ%25rival&key=" + forged).has("stories.#=0")
		check := s.unchanged()
		for what, reply := range map[string]wire.Code{
			"sending back its message": rival.Call(wire.SendMessageBack, fields{"group": "rival", "offset": s.sent.LogOffset}, nil).Code,
			"pulling":                  rival.Call(wire.PullMessage, pullFields("rival", "orders", 0, 0), nil).Code,
			"pulling as a tool":        rival.Call(wire.PullMessage, pullFields("TOOLS_CONSUMER", "orders", 0, 0), nil).Code,
			"pulling its dead letters": rival.Call(wire.PullMessage, pullFields("rival", "%DLQ%billing", 0, 0), nil).Code,
			"sending it a retry":       rival.send("%RETRY%billing", 0, "x").Code,
			"a second name for topic":  rival.Call(wire.SendMessage, with(sendFields("rival", 0), fields{"topic": "orders"}), "x").Code,
			"subscribing":              rival.Call(wire.Heartbeat, nil, wire.HeartbeatBody{ClientID: "x", Consumers: []wire.ConsumerData{pushConsumer("rival", "new", "*")}}).Code,
			"becoming another user":    s.owner.as("rival").send("rival", 0, "x").Code,
		} {
			want(s.t, what, reply, wire.NoPermission)
		}
		s.owner.as("shop")
		h.api("POST /groups/rival/reset", `{"topic":"orders","to":"first"}`).says(403)
		h.api("POST /groups/rival/dead-letters/redrive", `{"origin":"orders"}`).says(403)
		h.api("GET /trace?topic=rival&key=" + s.admin().api("GET /trace?key=k").at("stories.0.message.id")).has("stories.#=0")
		h.api(fmt.Sprintf("GET /trace?topic=rival&key=%016X%016X", 0, s.sent.LogOffset)).has("stories.#=0")
		check()

		s.owner.send("orders", 0, "request", message.ReplyTo, "owner").OK()
		request := recordsOf(s.t, s.owner.Call(wire.PullMessage, pullFields("billing", "orders", 0, 1), nil).OK())[0]
		s.dial().as(auth.Admin).Call(wire.SendReplyV2, sendFields("DefaultCluster_REPLY_TOPIC", 0, message.ReplyTo, string(request.Properties.Get(message.ReplyTo))), "reply").OK()
		want(s.t, "the reply", string(s.owner.AwaitRequest(wire.PushReply).Body), "reply")
		time.Sleep(100 * time.Second)
		s.owner.awaitCheck()
		rival.end("rival", 0)
		for _, pushed := range rival.Unclaimed() {
			want(s.t, "what the rival was sent", pushed.Code, wire.NotifyMembersChanged)
		}
	})
}

func TestCreatingIsNotUpdating(t *testing.T) {
	inShop(t, func(s shop) {
		s.addUser("maker", "* Create")
		c, h := s.dial().as("maker"), s.browser().as("maker", password)
		c.createTopic("new", 1)
		want(s.t, "changing a topic", c.Call(wire.UpdateTopic, topicFields("orders", 8), nil).Code, wire.NoPermission)
		want(s.t, "changing a group", c.Call(wire.UpdateGroup, nil, `{"groupName":"billing"}`).Code, wire.NoPermission)
		h.api("PUT /topics/newer").has()
		h.api("PUT /topics/orders").says(403)
		h.api("PUT /groups/billing").says(403)
	})
}

func TestAReaderSeesAllAndChangesNothing(t *testing.T) {
	inShop(t, func(s shop) {
		s.addUser("viewer", "* Get,List")
		h := s.browser().as("viewer", password)
		for _, path := range []string{"/", "/groups/billing", "/metrics", "/api/v1/topics", "/api/v1/timers", "/api/v1/groups/billing/dead-letters", "/api/v1/users/viewer"} {
			h.call("GET "+path, "").says(200)
		}
		for _, request := range []string{"DELETE /topics/orders", "POST /topics/orders/messages", "GET /users", "PATCH /users/viewer"} {
			h.api(request, "{}").says(403)
		}
		s.admin().api("PATCH /users/viewer", `{"put":[{"resource":"Topic:orders","actions":["All"],"deny":true}]}`).has()
		for _, path := range []string{"/", "/metrics", "/api/v1/topics", "/api/v1/timers", "/api/v1/topics/orders"} {
			h.call("GET "+path, "").says(403)
		}
	})
}

func TestARevokedUserLosesWhatItHasOpen(t *testing.T) {
	for _, change := range []string{`PATCH {"disabled":true}`, `PATCH {"password":"another one"}`, `PATCH {"remove":[{"resource":"topic:orders"}]}`, "DELETE "} {
		t.Run(change, func(t *testing.T) {
			inShop(t, func(s shop) {
				reader := s.sdkOf("shop")
				reader.receive(waiting(0))
				received := make(chan []*pb.Message, 1)
				go func() {
					_, messages, _ := reader.poll(waiting(8 * time.Second))
					received <- messages
				}()
				ctx, cancel := reader.context(time.Minute)
				defer cancel()
				telemetry, err := reader.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/"+grpcdoor.Service+"/Telemetry")
				s.must(err)
				s.admin().api("PATCH /users/shop", `{"put":[{"resource":"Topic:orders","actions":["Pub","Sub","Get"]}]}`).has()
				time.Sleep(time.Second)
				s.owner.end("orders", 0) // a further right closes nothing

				method, body, _ := strings.Cut(change, " ")
				s.admin().api(method+" /users/shop", body).has()
				s.owner.AwaitClose()
				want(s.t, "the stream's end", status.Code(telemetry.RecvMsg(new(pb.TelemetryCommand))), codes.Unavailable)
				s.dial().as(auth.Admin).send("orders", 0, "later").OK()
				want(s.t, "messages for the receive that was waiting", len(<-received), 0)
				want(s.t, "a new send", s.dial().as("shop").send("orders", 0, "x").Code, wire.NoPermission)
			})
		})
	}
}

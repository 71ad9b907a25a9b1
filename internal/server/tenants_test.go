package server_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

func TestAToolsGroupIsOnlyForLooking(t *testing.T) {
	const tool = "TOOLS_CONSUMER"
	inShop(t, func(s shop) {
		s.addUser("viewer", "* Get,List", "Topic:orders Sub")
		c, sdk := s.dial().as("viewer"), s.sdkOf("viewer").as(tool)
		c.heartbeat("viewer", pushConsumer(tool, "orders", "*"))
		c.Call(wire.PullMessage, pullFields(tool, "orders", 0, 0), nil).OK()
		c.commit(tool, "orders", 0, 1)
		defer s.unchanged()()
		f := with(queueFields(tool, "orders", 0), fields{"group": tool, "offset": s.sent.LogOffset, "maxMsgNums": 1, "invisibleTime": 30_000, "initMode": 0})
		for _, code := range []wire.Code{wire.PopMessage, wire.AckMessage, wire.ChangeInvisibleTime, wire.SendMessageBack, wire.LockQueues} {
			want(s.t, fmt.Sprint("code ", code), c.Call(code, f, wire.LockRequest{Group: tool}).Code, wire.NoPermission)
		}
		status, _, _ := sdk.poll(waiting(0))
		sdk.wantCode(status, pb.Code_FORBIDDEN)
	})
}

func TestAGroupOfOnesOwnOpensNoTopic(t *testing.T) {
	inShop(t, func(s shop) {
		rival, h := s.dial().as("rival"), s.browser().as("rival", password)
		rival.Call(wire.UpdateGroup, nil, `{"groupName":"rival","attributes":{"+lite.bind.topic":"orders"}}`).OK()
		for _, code := range []wire.Code{wire.GetLiteGroup, wire.GetLiteClient} {
			want(s.t, fmt.Sprint("code ", code), rival.Call(code, fields{"group": "rival", "clientId": "x", "topK": 1}, nil).Code, wire.NoPermission)
		}
		h.api("GET /groups/rival").has()
		h.api("GET /groups/rival?topic=orders").says(403)
		h.api("GET /groups/rival/explanation?topic=orders").says(403)

		s.owner.commit("billing", "orders", 0, 1)
		s.addUser("keeper", "Group:* Get,Update")
		clone := fields{"srcGroup": "billing", "destGroup": "readers", "offline": true}
		want(s.t, "a reset by cloning", s.dial().as("keeper").Call(wire.CloneOffsets, clone, nil).Code, wire.NoPermission)
		s.addUser("keeper", "Topic:orders Get")
		s.dial().as("keeper").Call(wire.CloneOffsets, clone, nil).OK()
	})
}

func TestAReplyNeedsTheRightToReply(t *testing.T) {
	inShop(t, func(s shop) {
		reply := sendFields("rival", 0, message.ReplyTo, "owner for shop")
		want(s.t, "a reply by way of another topic", s.dial().as("rival").Call(wire.SendReplyV2, reply, "forged").Code, wire.NoPermission)
	})
}

func TestATopicsQuotaHoldsUpNoOtherSendOverHTTP(t *testing.T) {
	inShop(t, func(s shop) {
		s.admin().api("PATCH /topics/orders", `{"attributes":{"send.rate":"1"}}`).has()
		shop, rival := s.browser().as("shop", password), s.browser().as("rival", password)
		rival.api("POST /topics/rival/messages", "x").has()
		for range 4 { // as far ahead as the quota lets anyone be
			shop.api("POST /topics/orders/messages", "x").has()
		}
		if d := took(func() { rival.api("POST /topics/rival/messages", "x").has() }); d > 100*time.Millisecond {
			s.t.Errorf("the rival waited %s", d)
		}
		want(s.t, "they were counted", strings.Contains(s.owner.send("orders", 0, "x").Remark, "over its quota"), true)
	})
}

func TestANodeIsStillOneThroughAFollower(t *testing.T) {
	inWorld(t, func(w *world) {
		w.closed, w.pool.Credentials = true, wire.Credentials{AccessKey: auth.Admin, SecretKey: password}
		group := w.voters(3)
		h := group[2].admin()
		h.api("POST /topics/orders/messages", "before").has()
		group[0].isolate()
		w.leader(group[1:]...)
		w.network.Heal()
		time.Sleep(3 * time.Second)
		h.api("POST /topics/orders/messages", "by the old route").has()
		want(w.t, "a stranger's send there", group[0].dial().send("orders", 0, "x").Code, wire.NoPermission)
	})
}

func TestAStaleClientDoesNotStopThoseThatAreIn(t *testing.T) {
	inShop(t, func(s shop) {
		running, stale := s.sdkOf("shop"), s.sdk(grpc.WithPerRPCCredentials(signing{"shop", "the one before"}))
		running.send("before")
		for range 20 {
			stale.submit(stale.message("x"))
		}
		stale.wantCode(stale.submit(stale.message("x")).GetStatus(), pb.Code_TOO_MANY_REQUESTS)
		running.send("after")
	})
}

func TestARevokedSDKIsAStrangerAgain(t *testing.T) {
	inShop(t, func(s shop) {
		sdk := s.sdkOf("shop")
		sdk.send("x")
		s.admin().api("DELETE /users/shop").has()
		sdk.wantCode(sdk.submit(sdk.message("x")).GetStatus(), pb.Code_UNAUTHORIZED)
		ctx, cancel := sdk.context(21 * time.Second)
		defer cancel()
		want(s.t, "its connection ended", sdk.conn.WaitForStateChange(ctx, connectivity.Ready), true)
	})
}

func TestAStrangerCannotKeepAnHTTPConnection(t *testing.T) {
	inShop(t, func(s shop) {
		for _, request := range []string{"GET /healthz", "GET /login", "GET /static/none", "DELETE /api/v1/session", "GET /api/v1/topics"} {
			socket := s.world.dial(s.HTTP).Socket
			_, err := io.WriteString(socket, request+" HTTP/1.1\r\nHost: mq\r\n\r\n")
			s.must(err)
			response, err := http.ReadResponse(bufio.NewReader(socket), nil)
			s.must(err)
			want(s.t, "closing after "+request, response.Close, true)
			_ = response.Body.Close()
		}
	})
}

func TestAClosedServerMakesItsPasswordsPrivate(t *testing.T) {
	dir := t.TempDir()
	b := start(t, closed, func(c *server.Config) { c.FS, c.DataDir = vfs.Default, dir })
	b.stop()
	for _, name := range []string{"log", "state"} { // as a copy with cp would be
		want(t, "the error", os.Chmod(filepath.Join(dir, name), 0o755), nil)
	}
	b.open()
	for _, name := range []string{"log", "state"} {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("%s: %v, %v", name, info.Mode(), err)
		}
	}
}

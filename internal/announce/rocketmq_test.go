package announce_test

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
)

// A recorder answers as RocketMQ's name server does, without Apogee's fields, and notes the requests.
type recorder struct {
	t        *testing.T
	mu       sync.Mutex
	version  wire.DataVersion
	ignoring bool // as when another broker holds the id
	requests []string
}

type recording struct {
	*recorder
	conn *transport.Conn
}

func (r *recorder) open(c *transport.Conn) transport.Session { return recording{r, c} }

func (recording) Close() {}

func (r recording) Serve(request *wire.Command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	reply, note := r.conn.Reply(request.Header, wire.Success), fmt.Sprint(int(request.Code))
	switch request.Code {
	case wire.RegisterBroker:
		var body wire.BrokerRegistration
		if err := wire.UnmarshalBody(request.Body, &body); err != nil || len(body.Configs.Static) == 0 ||
			string(request.Field("haServerAddr")) != "x:2" || string(request.Field("heartbeatTimeoutMillis")) != "15000" {
			r.t.Errorf("got the registration %s %s, %v", request.Fields, request.Body, err)
		}
		note = fmt.Sprintf("id=%s term=%d topics=%d", request.Field("brokerId"), body.Configs.Version.StateVersion, len(body.Configs.Topics))
		if body.Configs.Version == r.version {
			note += " again"
		}
		r.version = body.Configs.Version
	case wire.QueryDataVersion:
		var theirs wire.DataVersion
		err := wire.UnmarshalBody(request.Body, &theirs)
		reply.String("changed", strconv.FormatBool(err != nil || r.ignoring || theirs != r.version))
	}
	r.requests = slices.Compact(append(r.requests, note))
	reply.Send()
}

// want compares the requests since its last call, with runs of the same taken as one.
func (r *recorder) want(requests ...string) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.requests, requests) {
		r.t.Errorf("got the requests %q, want %q", r.requests, requests)
	}
	r.requests = nil
}

func TestRequestsSuitRocketMQ(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		r := &recorder{t: t}
		n.serve("java", r.open)
		b := n.broker("x", role(1, 1), "java")
		r.want("id=1 term=1 topics=0", "322", "id=1 term=1 topics=1")
		b.PutTopic("U", four)
		r.want("322", "id=1 term=1 topics=1")
		b.SetRole(role(0, 2))
		r.want("id=0 term=2 topics=0", "322", "id=0 term=2 topics=2")
		time.Sleep(30 * time.Second)
		r.want("322", "id=0 term=2 topics=0 again", "322", "id=0 term=2 topics=2 again")

		r.ignoring = true
		b.PutTopic("V", four)
		r.want("322", "id=0 term=2 topics=0", "322")
		b.wantLogged("refuses", 1)
		b.Close()
		r.want("104")
	})
}

package grpc

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/relay"
)

const (
	viewLife = 3 * time.Second
	maxViews = 1 << 18
	// A FIFO push consumer gets one message group at a time, so it is given several receives to run.
	orderedAssignments = 8
)

// A view is what the broker groups have lately said of a topic. It never changes.
type view struct {
	shares     []share // in order
	at         time.Time
	noted      bool // the groups have been told which of them keys are spread over
	refreshing atomic.Bool
}

// A share is one group's answer. It is nil if that group has never given one.
type share struct {
	group string
	*pb.TopicAnswer
}

func (s share) allows(p message.Perm) bool { return message.Perm(s.GetPerm())&p != 0 }

func (v *view) exists() bool {
	return slices.ContainsFunc(v.shares, func(s share) bool { return s.GetExists() })
}

// created reports whether the topic exists, and is not still on its way to some groups.
func (v *view) created() bool {
	fresh := slices.ContainsFunc(v.shares, func(s share) bool { return s.GetFresh() })
	awaited := slices.ContainsFunc(v.shares, func(s share) bool { return !s.GetExists() && s.GetCreatable() })
	return v.exists() && (!fresh || !awaited)
}

// where returns the groups that have the topic, or would create it if none does.
func (v *view) where(name string, p message.Perm) (shares []share, err error) {
	exists, known := v.exists(), false
	for _, s := range v.shares {
		has := s.GetExists() || !exists && s.GetCreatable()
		if known = known || has; has && s.allows(p) {
			shares = append(shares, s)
		}
	}
	at := slices.IndexFunc(v.shares, func(s share) bool { return s.TopicAnswer == nil })
	switch {
	case len(shares) > 0:
		return shares, nil
	case at >= 0:
		return nil, errDown(v.shares[at].group)
	case known:
		return nil, fail(pb.Code_FORBIDDEN, "topic %s is closed to that; allow it with apogee topic update --readable --writable", name)
	}
	return nil, topic.Missing(name)
}

// look asks every group about a topic. One that cannot answer is taken to be as it was.
func (e *Edge) look(ctx context.Context, c caller, question *pb.TopicQuestion) *view {
	e.mu.Lock()
	before := e.views[question.GetTopic()]
	e.mu.Unlock()
	answers := map[string]*pb.TopicAnswer{}
	for _, group := range e.Directory.Groups(ctx) {
		answers[group] = nil
	}
	for i := 0; before != nil && i < len(before.shares); i++ {
		answers[before.shares[i].group] = before.shares[i].TopicAnswer
	}
	v := &view{noted: question.GetKeyedOn() != nil}
	for _, group := range slices.Sorted(maps.Keys(answers)) {
		v.shares = append(v.shares, share{group, answers[group]})
	}
	ctx, cancel := context.WithTimeout(ctx, relay.Patience+retryPause)
	defer cancel()
	each(v.shares, func(i int, s share) {
		if answer, err := describeTopic.ask(ctx, e, c, s.group, question); err == nil {
			v.shares[i].TopicAnswer = answer
		}
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.views) >= maxViews {
		clear(e.views)
	}
	if v.at, e.views[question.GetTopic()] = time.Now(), v; !v.created() || len(v.shares) == 1 {
		delete(e.views, question.GetTopic())
	}
	return v
}

func errKeysAway(topic, group string) error {
	return refusal.Unavailable.Errorf("%[2]s may have keys of %[1]s, and has no master now; try again. If it has gone for good, "+
		"run mqadmin updateTopic for %[1]s on the other groups, and restart their nodes", topic, group)
}

// keyedOver returns the groups to spread keys over, once those have stored that. With a group's
// queues left out, keys would move.
func (e *Edge) keyedOver(ctx context.Context, c caller, name string, v *view) ([]share, error) {
	shares, err := v.where(name, message.PermWrite)
	if err != nil {
		return nil, err
	}
	var groups []string
	for _, s := range v.shares {
		if s.TopicAnswer == nil {
			return nil, errKeysAway(name, s.group)
		}
		for _, group := range s.GetKeyedOn() {
			if !slices.ContainsFunc(v.shares, func(s share) bool { return s.group == group }) {
				return nil, errKeysAway(name, group)
			}
		}
	}
	for _, s := range shares {
		groups = append(groups, s.group)
	}
	if v.noted || !slices.ContainsFunc(v.shares, func(s share) bool { return s.GetExists() && !slices.Equal(s.GetKeyedOn(), groups) }) {
		return shares, nil
	}
	return e.keyedOver(ctx, c, name, e.look(ctx, c, &pb.TopicQuestion{Topic: name, KeyedOn: groups}))
}

// groupsOf returns the groups to call about a topic. If there is only one, it is not asked first.
func (e *Edge) groupsOf(ctx context.Context, c caller, name string, p message.Perm) (*view, []share, error) {
	e.mu.Lock()
	v := e.views[name]
	e.mu.Unlock()
	if v == nil {
		if groups := e.Directory.Groups(ctx); len(groups) == 1 {
			return nil, []share{{group: groups[0]}}, nil
		}
		v = e.look(ctx, c, &pb.TopicQuestion{Topic: name})
		if !v.created() && p == message.PermWrite { // in all at once, so that no key has to move
			v = e.look(ctx, c, &pb.TopicQuestion{Topic: name, Create: true})
		}
	} else if time.Since(v.at) > viewLife && e.closing.Err() == nil && !v.refreshing.Swap(true) {
		e.running.Go(func() { e.look(e.closing, c, &pb.TopicQuestion{Topic: name}) })
	}
	shares, err := v.where(name, p)
	return v, shares, err
}

func (e *Edge) nextTurn() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.turn = (e.turn + 1) % (1 << 30)
	return e.turn
}

// queueOf returns the one queue that stands for all of a topic's, and whether a group is ordered.
func (e *Edge) queueOf(ctx context.Context, c caller, t *pb.Resource, group string, endpoints *pb.Endpoints, p message.Perm) (*pb.MessageQueue, *pb.TopicAnswer, error) {
	if err := checkTopic(t); err != nil {
		return nil, nil, err
	} else if len(endpoints.GetAddresses()) == 0 {
		return nil, nil, fail(pb.Code_ILLEGAL_ACCESS_POINT, "the request must say which address the client dialled")
	}
	shares, err := e.look(ctx, c, &pb.TopicQuestion{Topic: t.GetName(), Group: group}).where(t.GetName(), p)
	if err != nil {
		return nil, nil, err
	}
	may := func(p message.Perm) bool {
		return slices.ContainsFunc(shares, func(s share) bool { return s.allows(p) })
	}
	q := &pb.MessageQueue{Topic: t, Permission: pb.Permission_READ_WRITE, Broker: &pb.Broker{Name: e.Cluster, Endpoints: withScheme(endpoints)}}
	if !may(message.PermRead) {
		q.Permission = pb.Permission_WRITE
	} else if !may(message.PermWrite) {
		q.Permission = pb.Permission_READ
	}
	return q, shares[0].TopicAnswer, nil
}

// withScheme fills in what some SDKs leave out, and others cannot dial without.
func withScheme(endpoints *pb.Endpoints) *pb.Endpoints {
	if endpoints.GetScheme() == pb.AddressScheme_ADDRESS_SCHEME_UNSPECIFIED {
		switch ip, err := netip.ParseAddr(strings.Trim(endpoints.GetAddresses()[0].GetHost(), "[]")); {
		case err != nil:
			endpoints.Scheme, endpoints.Addresses = pb.AddressScheme_DOMAIN_NAME, endpoints.GetAddresses()[:1]
		case ip.Is4():
			endpoints.Scheme = pb.AddressScheme_IPv4
		default:
			endpoints.Scheme = pb.AddressScheme_IPv6
		}
	}
	return endpoints
}

func (e *Edge) route(ctx context.Context, c caller, r *pb.QueryRouteRequest) (*pb.QueryRouteResponse, error) {
	q, answer, err := e.queueOf(ctx, c, r.GetTopic(), "", r.GetEndpoints(), message.PermRead|message.PermWrite)
	if err != nil {
		return nil, err
	}
	for _, kind := range []pb.MessageType{pb.MessageType_NORMAL, pb.MessageType_FIFO, pb.MessageType_DELAY, pb.MessageType_TRANSACTION, pb.MessageType_LITE, pb.MessageType_PRIORITY} {
		own := topic.Type(answer.GetType())
		if own.Takes(topic.Type(kind.String())) && (own != topic.AnyType || kind < pb.MessageType_LITE || knowsEveryType(ctx)) {
			q.AcceptMessageTypes = append(q.AcceptMessageTypes, kind)
		}
	}
	return &pb.QueryRouteResponse{Status: statusOK, MessageQueues: []*pb.MessageQueue{q}}, nil
}

// knowsEveryType reports whether an SDK is sure to take a route that lists lite and priority
// messages. Java's throws on a type that it does not know. The others leave the check to the broker.
func knowsEveryType(ctx context.Context) bool {
	switch header(ctx, languageHeader) {
	case "JAVA":
		var major, minor int
		_, err := fmt.Sscanf(header(ctx, versionHeader), "%d.%d", &major, &minor)
		return err == nil && (major > 5 || major == 5 && minor >= 2)
	case "PYTHON", "GO", "HTTP", "NODE_JS":
		return true
	}
	return false
}

func (e *Edge) assignment(ctx context.Context, c caller, r *pb.QueryAssignmentRequest) (*pb.QueryAssignmentResponse, error) {
	if err := checkGroup(r.GetGroup()); err != nil {
		return nil, err
	}
	q, answer, err := e.queueOf(ctx, c, r.GetTopic(), r.GetGroup().GetName(), r.GetEndpoints(), message.PermRead)
	if err != nil {
		return nil, err
	}
	ids := []int32{-1}
	if answer.GetOrdered() {
		ids = ids[:0]
		for id := range int32(orderedAssignments) {
			ids = append(ids, id)
		}
	}
	response := &pb.QueryAssignmentResponse{Status: statusOK}
	for _, id := range ids {
		own := &pb.MessageQueue{Topic: q.GetTopic(), Id: id, Permission: q.GetPermission(), Broker: q.GetBroker()}
		response.Assignments = append(response.Assignments, &pb.Assignment{MessageQueue: own})
	}
	return response, nil
}

package grpc

import (
	"cmp"
	"context"
	"strings"

	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
)

func refuseAck(r *pb.AckRequest, s *pb.Status) *pb.AckResponse {
	response := &pb.AckResponse{Status: s}
	for _, a := range r.GetEntries()[:min(len(r.GetEntries()), maxEntries)] {
		response.Entries = append(response.Entries, &pb.AckResult{MessageId: a.GetMessageId(), ReceiptHandle: a.GetReceiptHandle(), Status: s})
	}
	return response
}

func groupOf(handle string) string {
	group, _, _ := strings.Cut(handle, " ")
	return group
}

// A part is those of a request's entries that concern one broker group.
type part struct {
	request   *pb.AckRequest
	positions []int
}

func byGroup(r *pb.AckRequest) map[string]*part {
	parts := map[string]*part{}
	for i, a := range r.GetEntries() {
		group := groupOf(a.GetReceiptHandle())
		if parts[group] == nil {
			parts[group] = &part{request: &pb.AckRequest{Group: r.GetGroup()}}
		}
		p := parts[group]
		p.request.Entries, p.positions = append(p.request.Entries, a), append(p.positions, i)
	}
	return parts
}

func (e *Edge) ack(ctx context.Context, c caller, r *pb.AckRequest) (*pb.AckResponse, error) {
	entries := r.GetEntries()
	if err := checkReader(r.GetGroup(), r.GetTopic()); err != nil {
		return nil, err
	} else if len(entries) == 0 || len(entries) > maxEntries {
		return nil, fail(pb.Code_BAD_REQUEST, "an acknowledgement must have 1 to %d entries", maxEntries)
	} else if len(entries) == 1 {
		return aboutLease(ctx, e, c, ackMessages, entries[0].GetReceiptHandle(), r)
	}
	response := &pb.AckResponse{Entries: make([]*pb.AckResult, len(entries))}
	for group, p := range byGroup(r) {
		answer, err := aboutLease(ctx, e, c, ackMessages, group, p.request)
		if err != nil {
			answer = refuseAck(p.request, e.statusOf(err))
		}
		for i, result := range answer.GetEntries() {
			response.Entries[p.positions[i]] = result
		}
	}
	response.Status = common(len(entries), func(i int) *pb.Status { return response.GetEntries()[i].GetStatus() })
	return response, nil
}

// aboutLease calls the leader of the group that a receipt handle names.
func aboutLease[Request, Response any](ctx context.Context, e *Edge, c caller, m method[Request, Response], handle string, r *Request) (*Response, error) {
	if err := e.known(ctx, groupOf(handle), errBadReceipt); err != nil {
		return nil, err
	}
	return m.ask(ctx, e, c, groupOf(handle), r)
}

func (e *Edge) change(ctx context.Context, c caller, r *pb.ChangeRequest) (*pb.ChangeResponse, error) {
	if err := checkReader(r.GetGroup(), r.GetTopic()); err != nil {
		return nil, err
	} else if d := r.GetInvisibleDuration().AsDuration(); d < 0 || d > pop.MaxInvisible {
		return nil, fail(pb.Code_ILLEGAL_INVISIBLE_TIME, "a message cannot be invisible for %s; use 0 to %s", d, pop.MaxInvisible)
	}
	return aboutLease(ctx, e, c, changeLease, r.GetReceiptHandle(), r)
}

func (e *Edge) deadLetter(ctx context.Context, c caller, r *pb.DeadLetterRequest) (*pb.Outcome, error) {
	if err := checkReader(r.GetGroup(), r.GetTopic()); err != nil {
		return nil, err
	}
	return aboutLease(ctx, e, c, buryMessage, r.GetReceiptHandle(), r)
}

// syncLite tells every group of the topic, since a lite topic's messages may be in any.
func (e *Edge) syncLite(ctx context.Context, c caller, r *pb.LiteRequest) (*pb.Outcome, error) {
	if err := checkReader(r.GetGroup(), r.GetTopic()); err != nil {
		return nil, err
	}
	for _, name := range r.GetLiteTopicSet() {
		if err := pop.CheckLiteName(name); err != nil {
			return nil, as(pb.Code_ILLEGAL_LITE_TOPIC, err)
		}
	}
	_, shares, err := e.groupsOf(ctx, c, r.GetTopic().GetName(), message.PermRead)
	failures := make([]error, len(shares))
	each(shares, func(i int, s share) { _, failures[i] = changeLite.ask(ctx, e, c, s.group, r) })
	return done, cmp.Or(err, cmp.Or(failures...))
}

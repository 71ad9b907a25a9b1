package grpc

import (
	"cmp"
	"context"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/placement"
	"github.com/apogee/apogee/internal/wire"
)

// refuseSend has an entry for each message, as SDKs expect.
func refuseSend(r *pb.SendRequest, s *pb.Status) *pb.SendResponse {
	response := &pb.SendResponse{Status: s}
	for _, m := range r.GetMessages()[:min(len(r.GetMessages()), maxEntries)] {
		response.Entries = append(response.Entries, &pb.SendResult{Status: s, MessageId: m.GetSystemProperties().GetMessageId()})
	}
	return response
}

func (e *Edge) send(ctx context.Context, c caller, r *pb.SendRequest) (*pb.SendResponse, error) {
	messages, bytes := r.GetMessages(), int64(0)
	if len(messages) == 0 || len(messages) > maxEntries {
		return nil, fail(pb.Code_MESSAGE_CORRUPTED, "a send must have 1 to %d messages", maxEntries)
	} else if err := checkTopic(messages[0].GetTopic()); err != nil {
		return nil, err
	}
	name := messages[0].GetTopic().GetName()
	for _, m := range messages {
		if bytes += int64(len(m.GetBody())); m.GetTopic().GetName() != name {
			return nil, fail(pb.Code_MESSAGE_CORRUPTED, "the messages of one send must have one topic")
		} else if err := checkMessage(m); err != nil {
			return nil, err
		}
	}
	// Waiting takes none of the memory that other users' sends need.
	if pause, err := c.user.Sending(len(messages)); err != nil {
		return nil, err
	} else if pause > 0 && !e.pause(ctx, pause) {
		return nil, cmp.Or(ctx.Err(), errNoLeader)
	}
	if err := e.sendBytes.Acquire(ctx, bytes); err != nil {
		return nil, err
	}
	defer e.sendBytes.Release(bytes)
	stored := make([]*pb.Stored, len(messages))
	for i, m := range messages {
		var err error
		if stored[i], err = toStored(c, m); err != nil {
			return nil, err
		} else if stored[i].GetType() == string(topic.Transaction) {
			e.notePublishing(c, name)
		}
	}
	v, shares, err := e.groupsOf(ctx, c, name, message.PermWrite)
	if err != nil {
		return nil, err
	} else if v == nil {
		return storeMessages.ask(ctx, e, c, shares[0].group, &pb.Delivery{Messages: stored})
	}
	response := &pb.SendResponse{Entries: make([]*pb.SendResult, len(stored))}
	for i, m := range stored {
		if response.Entries[i], err = e.sendOne(ctx, c, v, shares, m); err != nil {
			// Those behind it are not sent, since they might overtake it.
			copy(response.Entries[i:], refuseSend(r, e.statusOf(err)).GetEntries()[i:])
			break
		}
	}
	response.Status = common(len(stored), func(i int) *pb.Status { return response.GetEntries()[i].GetStatus() })
	return response, nil
}

// sendOne chooses among several groups. A message goes by its id, so that a retry finds the first.
func (e *Edge) sendOne(ctx context.Context, c caller, v *view, shares []share, m *pb.Stored) (*pb.SendResult, error) {
	first := int(xxhash.Sum64(message.Properties(m.GetProperties()).Get(message.UniqueID)) % uint64(len(shares)))
	if key := orderKey(m); key != nil {
		var err error
		if shares, err = e.keyedOver(ctx, c, m.GetTopic(), v); err != nil {
			return nil, err
		}
		total := 0
		for _, s := range shares {
			total += int(s.GetWriteQueues())
		}
		queue := int32(placement.OfKey(string(key), total))
		for first = 0; first < len(shares)-1 && queue >= shares[first].GetWriteQueues(); first++ {
			queue -= shares[first].GetWriteQueues()
		}
		m.Queue, shares, first = queue, shares[first:first+1], 0
	}
	for i := 0; ; i++ {
		response, err := storeMessages.ask(ctx, e, c, shares[(first+i)%len(shares)].group, &pb.Delivery{Messages: []*pb.Stored{m}})
		if err == nil && len(response.GetEntries()) == 1 {
			return response.GetEntries()[0], nil
		}
		elsewhere := slices.Contains([]pb.Code{pb.Code_INTERNAL_SERVER_ERROR, pb.Code_FORBIDDEN, pb.Code_TOPIC_NOT_FOUND}, codeOf(err))
		if !elsewhere || i == len(shares)-1 || ctx.Err() != nil {
			return nil, err
		}
	}
}

// orderKey returns what a message must stay in order with, or nil.
func orderKey(m *pb.Stored) []byte {
	if m.GetType() == string(topic.Normal) {
		return nil
	} else if key := message.Properties(m.GetProperties()).Get(message.MessageGroup); key != nil {
		return key
	}
	return message.Properties(m.GetProperties()).Get(message.LiteTopic)
}

// known refuses the name of a broker group that a client has made up or kept for too long.
func (e *Edge) known(ctx context.Context, group string, otherwise error) error {
	if !slices.Contains(e.Directory.Groups(ctx), group) {
		return otherwise
	}
	return nil
}

func (e *Edge) endTransaction(ctx context.Context, c caller, r *pb.EndTransactionRequest) (*pb.Outcome, error) {
	if err := checkTopic(r.GetTopic()); err != nil {
		return nil, err
	}
	group, _, err := decodeTransaction(r.GetTransactionId())
	if err == nil {
		err = e.known(ctx, group, errBadTransaction)
	}
	if err != nil {
		return nil, err
	}
	return endTransaction.ask(ctx, e, c, group, r)
}

func (e *Edge) recall(ctx context.Context, c caller, r *pb.RecallRequest) (*pb.RecallResponse, error) {
	if err := checkTopic(r.GetTopic()); err != nil {
		return nil, err
	}
	handle, err := wire.ParseRecallHandle(r.GetRecallHandle())
	if err == nil {
		err = e.known(ctx, handle.BrokerName, fail(pb.Code_BAD_REQUEST, "the handle is for broker %.100q, which is not in this cluster", handle.BrokerName))
	}
	if err != nil {
		return nil, err
	}
	return recallMessage.ask(ctx, e, c, handle.BrokerName, r)
}

package grpc

import (
	"strconv"
	"strings"

	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
)

// Receipt handles and transaction ids are opaque to SDKs. Each starts with its broker group's
// name, which has no space, so that any node can tell where to send it:
//
//	group  topic id  queue  offset  popped at  [lite topic]
//	group  log offset  queue offset

func join(group string, numbers ...int64) []byte {
	b := append(make([]byte, 0, 64), group...)
	for _, n := range numbers {
		b = strconv.AppendInt(append(b, ' '), n, 10)
	}
	return b
}

// split reads a group's name and some numbers, and returns the rest.
func split(handle string, numbers []int64) (group, rest string, ok bool) {
	group, rest, ok = strings.Cut(handle, " ")
	for i := 0; i < len(numbers) && ok; i++ {
		var word string
		word, rest, _ = strings.Cut(rest, " ")
		n, err := strconv.ParseUint(word, 10, 63)
		numbers[i], ok = int64(n), err == nil
	}
	return group, rest, ok
}

func encodeReceipt(group string, h pop.Handle) string {
	b := join(group, int64(h.Topic), int64(h.Queue), h.Offset, h.PoppedAt)
	if h.Lite != "" {
		b = append(append(b, ' '), h.Lite...)
	}
	return string(b)
}

var errBadReceipt = fail(pb.Code_INVALID_RECEIPT_HANDLE, "that is not a receipt handle; use the one that came with the message")

func decodeReceipt(handle string) (group string, h pop.Handle, err error) {
	var n [4]int64
	group, lite, ok := split(handle, n[:])
	if !ok || n[0] != int64(message.TopicID(n[0])) || n[1] >= message.MaxQueues {
		return "", h, errBadReceipt
	}
	return group, pop.Handle{Topic: message.TopicID(n[0]), Queue: int(n[1]), Offset: n[2], PoppedAt: n[3], Lite: lite}, nil
}

func encodeTransaction(group string, at message.Position) string {
	return string(join(group, at.LogOffset, at.QueueOffset))
}

var errBadTransaction = fail(pb.Code_INVALID_TRANSACTION_ID, "that is not a transaction's id; use the one that its send or its check came with")

func decodeTransaction(id string) (group string, at message.Position, err error) {
	var n [2]int64
	group, rest, ok := split(id, n[:])
	if !ok || rest != "" {
		return "", at, errBadTransaction
	}
	return group, message.Position{LogOffset: n[0], QueueOffset: n[1]}, nil
}

package grpc

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/refusal"
)

// A failure is a refusal with the very code that SDKs are to see.
type failure struct {
	code pb.Code
	text string
}

func (f *failure) Error() string { return f.text }

func fail(code pb.Code, format string, args ...any) error {
	return &failure{code, fmt.Sprintf(format, args...)}
}

// as gives an error, if there is one, a code.
func as(code pb.Code, err error) error {
	if err == nil {
		return nil
	}
	return &failure{code, err.Error()}
}

var refusalCodes = [...]pb.Code{
	refusal.Internal:        pb.Code_INTERNAL_SERVER_ERROR,
	refusal.Invalid:         pb.Code_BAD_REQUEST,
	refusal.IllegalMessage:  pb.Code_BAD_REQUEST,
	refusal.Forbidden:       pb.Code_FORBIDDEN,
	refusal.Unsupported:     pb.Code_UNSUPPORTED,
	refusal.Unavailable:     pb.Code_INTERNAL_SERVER_ERROR, // which SDKs retry
	refusal.NoTopic:         pb.Code_TOPIC_NOT_FOUND,
	refusal.NoGroup:         pb.Code_CONSUMER_GROUP_NOT_FOUND,
	refusal.NoSubscription:  pb.Code_BAD_REQUEST,
	refusal.BadSubscription: pb.Code_ILLEGAL_FILTER_EXPRESSION,
	refusal.NotOnline:       pb.Code_NOT_FOUND,
	refusal.NotFound:        pb.Code_NOT_FOUND,
	refusal.Settled:         pb.Code_BAD_REQUEST,
	refusal.StaleHandle:     pb.Code_INVALID_RECEIPT_HANDLE,
	refusal.WrongType:       pb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE,
	refusal.Crowded:         pb.Code_TOO_MANY_REQUESTS,
	refusal.OverQuota:       pb.Code_LITE_SUBSCRIPTION_QUOTA_EXCEEDED,
	refusal.Unauthenticated: pb.Code_UNAUTHORIZED,
	refusal.Throttled:       pb.Code_TOO_MANY_REQUESTS,
}

var (
	statusOK = &pb.Status{Code: pb.Code_OK, Message: "OK"}
	done     = &pb.Outcome{Status: statusOK}
)

func codeOf(err error) pb.Code {
	if err == nil {
		return pb.Code_OK
	} else if f, ok := errors.AsType[*failure](err); ok {
		return f.code
	}
	return refusalCodes[refusal.KindOf(err)]
}

func statusOf(err error) *pb.Status {
	if err == nil {
		return statusOK
	}
	return &pb.Status{Code: codeOf(err), Message: text(err.Error())}
}

// statusOf also logs what is no refusal.
func (e *Edge) statusOf(err error) *pb.Status {
	_, coded := errors.AsType[*failure](err)
	if !coded && refusal.KindOf(err) == refusal.Internal && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
		e.Log.Error("a gRPC call failed", "error", err)
	}
	return statusOf(err)
}

// common returns the status of a call whose parts have these.
func common(count int, part func(int) *pb.Status) *pb.Status {
	for i := 1; i < count; i++ {
		if part(i).GetCode() != part(0).GetCode() {
			return &pb.Status{Code: pb.Code_MULTIPLE_RESULTS, Message: "the entries have different outcomes"}
		}
	}
	return part(0)
}

// text makes bytes fit for a protobuf string. One that is not UTF-8 would fail the whole answer.
func text[T string | []byte](b T) string { return strings.ToValidUTF8(string(b), "\uFFFD") }

func isBlank(s string) bool { return strings.TrimSpace(s) == "" }

package client

import (
	"errors"
	"fmt"

	"github.com/apogee/apogee/internal/wire"
)

// Errors are to be tested with [errors.Is].
var (
	// ErrInvalid means that a message, a filter or an option cannot be used as it is.
	ErrInvalid = errors.New("invalid")
	// ErrNoTopic means that the topic does not exist, and that the brokers do not create topics.
	ErrNoTopic = errors.New("no such topic")
	// ErrDenied means that credentials, a permission or a limit on counts forbid the request.
	ErrDenied = errors.New("denied")
	// ErrUnavailable means that no broker served the request in time. It may still take effect.
	ErrUnavailable = errors.New("no broker is available")
	// ErrNotSafe comes with a receipt: the master has the message, but its disk or its slave has not confirmed that.
	ErrNotSafe = errors.New("the message is stored, but not as safely as the broker is set to")
	// ErrSkipped means that a message was not sent, since an earlier one with its OrderKey failed.
	ErrSkipped = errors.New("not sent, since an earlier message of its key failed")
	// ErrTooLate means that a timer has fired, or a transaction has been decided.
	ErrTooLate = errors.New("too late")
	// ErrCorrupt means that a message's body cannot be decompressed.
	ErrCorrupt = errors.New("corrupt message")
	// ErrClosed means that Close has been called.
	ErrClosed = errors.New("closed")

	// ErrDeadLetter is for a [Handler] to return or wrap, if trying again cannot help.
	ErrDeadLetter = errors.New("the message cannot be handled")
)

// A ServerError is a refusal by a broker or a name server.
type ServerError struct {
	Address string
	Code    int // RocketMQ's response code
	Remark  string
}

func (e *ServerError) Error() string {
	return fmt.Sprintf("%s answered with code %d: %s", e.Address, e.Code, e.Remark)
}

// Unwrap returns which of this package's errors it is, or nil.
func (e *ServerError) Unwrap() error {
	switch wire.Code(e.Code) {
	case wire.MessageIllegal, wire.SubscriptionInvalid, wire.InvalidParameter:
		return ErrInvalid
	case wire.TopicNotExist:
		return ErrNoTopic
	case wire.NoPermission, wire.GroupNotExist:
		return ErrDenied
	case wire.SystemBusy, wire.ServiceNotAvailable, wire.GoAway:
		return ErrUnavailable
	case wire.FlushDiskTimeout, wire.SlaveNotAvailable, wire.FlushSlaveTimeout:
		return ErrNotSafe
	case wire.IllegalOperation:
		return ErrTooLate
	}
	return nil
}

// codeOf returns the response code behind an error, or Success if there is none.
func codeOf(err error) wire.Code {
	if e, ok := errors.AsType[*ServerError](err); ok {
		return wire.Code(e.Code)
	}
	return wire.Success
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

func unavailable(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrUnavailable, fmt.Errorf(format, args...))
}

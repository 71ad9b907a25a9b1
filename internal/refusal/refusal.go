// Package refusal is the catalogue of reasons to refuse a request. The broker names the
// reason, and each door turns it into its own protocol's code.
package refusal

import (
	"errors"
	"fmt"
)

// A Kind is a reason that clients can tell apart.
type Kind uint8

// The reasons.
const (
	Internal        Kind = iota // not a refusal: something broke
	Invalid                     // a parameter is missing, malformed or out of range
	IllegalMessage              // the message breaks a limit
	Forbidden                   // a permission or a limit on counts forbids it
	Unsupported                 // not implemented
	Unavailable                 // not now, or not here: try again
	NoTopic                     // the topic does not exist
	NoGroup                     // the consumer group does not exist
	NoSubscription              // the broker has not been told what the consumer wants
	BadSubscription             // the filter expression cannot be used
	NotOnline                   // the group has no live member
	NotFound                    // no such message, offset or key
	Settled                     // no such timer or transaction is pending
	StaleHandle                 // the delivery that a receipt handle names is over
	WrongType                   // the topic does not take that kind of message
	Crowded                     // too much is waiting: try again later
	OverQuota                   // a client has all the subscriptions that it may
	Unauthenticated             // the caller has not proved who it is
	Throttled                   // the caller is over a rate: try again later
)

// An Error says why a request was refused and, where there is one, the cure.
type Error struct {
	Kind Kind
	Text string
}

func (e *Error) Error() string { return e.Text }

// Errorf returns a refusal of this kind.
func (k Kind) Errorf(format string, args ...any) error {
	return &Error{Kind: k, Text: fmt.Sprintf(format, args...)}
}

// KindOf returns the kind of the refusal that err wraps, or Internal.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Internal
}

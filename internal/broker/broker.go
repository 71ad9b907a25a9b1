// Package broker is what doors and operators see of a broker. Its rules are in the packages below
// this one, a feature in each. Those name the few others that they need, and never [Features].
package broker

import (
	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/broker/lock"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/pull"
	"github.com/apogee/apogee/internal/broker/query"
	"github.com/apogee/apogee/internal/broker/repeat"
	"github.com/apogee/apogee/internal/broker/retry"
	"github.com/apogee/apogee/internal/broker/send"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/broker/txn"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/store"
)

// Features are a broker's for one tenure.
type Features struct {
	BrokerName string
	Tenure     Tenure

	Topics       *topic.Registry
	Groups       *group.Registry
	Members      *member.Registry
	Offsets      *offset.Book
	Filters      *filter.Compiler
	Sends        *send.Service
	Pulls        *pull.Service
	Pops         *pop.Service
	Queries      *query.Service
	Growth       *growth.Service
	Locks        *lock.Service
	Timers       *timer.Service
	Retries      *retry.Service
	Repeats      *repeat.Tracker
	Transactions *txn.Service
	Meter        *meter.Meter
}

// A Tenure is all that a door may ask of the store.
type Tenure interface {
	// CheckLeads returns the refusal of a write, if the tenure is a follower's.
	CheckLeads() error
	// Use keeps the store's files open until Done is called.
	Use() error
	Done()
	// Copies tells a waiter whether its change has reached a slave, where that is promised.
	Copies() Copies
}

// These are the store's words that features pass on to their callers.
type (
	Waiter     = store.Waiter
	WaiterFunc = store.WaiterFunc
	Copies     = replica.Copies
)

// The values of [Copies].
const (
	AsPromised = replica.AsPromised
	NoSlave    = replica.NoLearner
	SlowSlave  = replica.SlowLearner
)

// ErrCold means that a read was asked not to wait, and would have had to wait for the disk.
var ErrCold = store.ErrCold

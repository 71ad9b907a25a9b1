package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// A State is how far an order has come.
type State string

// The states.
const (
	None      State = ""
	Invoiced  State = "invoiced"
	Shipped   State = "shipped"
	Cancelled State = "cancelled"
)

// ErrRefused means that an order has certainly not been stored.
var ErrRefused = errors.New("the order is refused")

// A Database keeps orders. Each method is one of its transactions.
type Database interface {
	// Insert stores a new order with the id of the message that announces it.
	Insert(ctx context.Context, order, messageID string) error
	// Settle reports whether an order is stored with a message's id. If not, none ever can be:
	// an Insert that is merely slow must not succeed after its message has been rolled back.
	Settle(ctx context.Context, messageID string) (stored bool, err error)
	State(ctx context.Context, order string) (State, error)
	SetState(ctx context.Context, order string, to State) error
}

// memory is a Database for one process.
type memory struct {
	mu       sync.Mutex
	orders   map[string]State
	messages map[string]bool // whether each one's order is stored
}

func newMemory() *memory { return &memory{orders: map[string]State{}, messages: map[string]bool{}} }

func (m *memory) Insert(_ context.Context, order, messageID string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, exists := m.orders[order]; exists {
		return fmt.Errorf("%w: %s has been placed already", ErrRefused, order)
	} else if _, settled := m.messages[messageID]; settled {
		return fmt.Errorf("%w: it took too long; place it again", ErrRefused)
	}
	m.orders[order], m.messages[messageID] = None, true
	return nil
}

func (m *memory) Settle(_ context.Context, messageID string) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	stored := m.messages[messageID]
	m.messages[messageID] = stored
	return stored, nil
}

func (m *memory) State(_ context.Context, order string) (State, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.orders[order], nil
}

func (m *memory) SetState(_ context.Context, order string, to State) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.orders[order] = to
	return nil
}

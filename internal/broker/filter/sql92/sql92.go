// Package sql92 selects messages by their properties, in RocketMQ's SQL92 dialect.
//
// A filter that both brokers accept matches the same messages on both, so the dialect's
// oddities are kept on purpose; docs/sql92.md lists them. Start reading at [Compile].
package sql92

import (
	"fmt"
	"sync"

	"github.com/apogee/apogee/internal/message"
)

const (
	// MaxLength is the size of the longest filter, in bytes.
	MaxLength = 64 << 10
	// MaxDepth bounds the nesting of parentheses and of operators, and with it the stack.
	// A chain of ANDs or of ORs is one level, however long.
	MaxDepth = 1000

	stackNames = 8 // a filter with no more names than this keeps their values on the stack
)

// A Program is a compiled filter. It is safe for concurrent use.
type Program struct {
	root  *node
	names stringSet // a name's index is its slot in a row
	rows  sync.Pool // of *row, for filters with more than stackNames names
}

// A row holds one message's value for each name in a filter; nil is a missing property.
type row [][]byte

// Compile parses a filter. An error gives the line and column of the first mistake.
func Compile(text string) (*Program, error) {
	if len(text) > MaxLength {
		return nil, fmt.Errorf("the filter is %d bytes long; the limit is %d", len(text), MaxLength)
	}
	prog := new(Program)
	p := parser{scanner: newScanner(text), names: &prog.names}
	if prog.root = p.filter(); p.err != nil {
		return nil, p.err
	}
	prog.rows.New = func() any { return new(make(row, prog.names.len())) }
	return prog, nil
}

// Matches reports whether the filter is TRUE for a message with these properties.
func (prog *Program) Matches(p message.Properties) bool {
	if prog.names.len() <= stackNames {
		var values [stackNames][]byte
		return prog.matches(p, values[:])
	}
	values := prog.rows.Get().(*row)
	matched := prog.matches(p, *values)
	clear(*values)
	prog.rows.Put(values)
	return matched
}

func (prog *Program) matches(p message.Properties, values row) bool {
	// No early exit: the last of a repeated name wins.
	for name, value := range p.All() {
		if slot := prog.names.index(name); slot >= 0 {
			values[slot] = value
		}
	}
	return prog.root.test(values) == yes
}

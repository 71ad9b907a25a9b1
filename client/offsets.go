package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

const commitInterval = time.Second

// An offsetStore remembers where to go on in each queue.
type offsetStore interface {
	load(ctx context.Context, q Queue) (offset int64, found bool, err error)
	save(ctx context.Context, q Queue, offset int64) error
	flush() error
}

func (m *member) keepCommitting() {
	for failing := false; sleep(m.active, commitInterval); {
		err := m.commitAll(m.active)
		if !failing && m.active.Err() == nil {
			m.warn("cannot commit offsets; messages may be delivered again", err, "group", m.group)
		}
		failing = err != nil
	}
}

func (m *member) commitAll(ctx context.Context) error {
	feeds := slices.DeleteFunc(m.allFeeds(), func(f *feed) bool { return f.stopped.Err() != nil || !f.hasMoved() })
	return errors.Join(tryEach(feeds, func(f *feed) error { return f.commit(ctx) }), m.offsets.flush())
}

// groupOffsets are kept by the brokers.
type groupOffsets struct{ *member }

func (g groupOffsets) load(ctx context.Context, q Queue) (int64, bool, error) {
	fields := []string{"consumerGroup", g.group}
	if g.start != (Position{}) { // or the broker may choose
		fields = append(fields, "setZeroIfNotFound", "false")
	}
	// A slave's answer may be behind, which would repeat messages out of order.
	offset, err := g.askOffset(ctx, q, wire.QueryConsumerOffset, !g.ordered, fields...)
	if codeOf(err) == wire.QueryNotFound {
		return 0, false, nil
	}
	return offset, true, err
}

func (g groupOffsets) save(ctx context.Context, q Queue, offset int64) error {
	commit := q.call(wire.UpdateConsumerOffset, "consumerGroup", g.group, "commitOffset", number(offset))
	_, err := g.insist(ctx, commit)
	if codeOf(err) == wire.GroupNotExist { // a Manual reader announces no group, and RocketMQ creates one for a pull but not for a commit
		_, _ = g.insist(ctx, q.call(wire.PullMessage, // the commit will tell
			"consumerGroup", g.group, "queueOffset", number(offset), "maxMsgNums", "1", "sysFlag", number(wire.PullHasExpression),
			"commitOffset", "-1", "suspendTimeoutMillis", "0", "subscription", "*", "subVersion", "0",
		))
		_, err = g.insist(ctx, commit)
	}
	return err
}

func (groupOffsets) flush() error { return nil }

// localOffsets are kept in a file, as a JSON list, or if its path is empty, only in memory.
type localOffsets struct {
	path    string
	mu      sync.Mutex
	offsets map[Queue]int64
	changed bool
}

type localOffset struct {
	Queue
	Offset int64 `json:"offset"`
}

func openLocalOffsets(path string) (*localOffsets, error) {
	l := &localOffsets{path: path, offsets: map[Queue]int64{}, changed: true}
	if path == "" {
		return l, nil
	}
	var all []localOffset
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &all)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the offsets in %s; mend the file, or remove it to start afresh: %w", path, err)
	}
	for _, o := range all {
		l.offsets[o.Queue] = o.Offset
	}
	return l, l.flush() // to learn now if it cannot be written
}

func (l *localOffsets) load(_ context.Context, q Queue) (int64, bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offset, found := l.offsets[q]
	return offset, found, nil
}

func (l *localOffsets) save(_ context.Context, q Queue, offset int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.offsets[q], l.changed = offset, true
	return nil
}

// flush replaces the file whole, so a crash leaves the old offsets or the new.
func (l *localOffsets) flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.path == "" || !l.changed {
		return nil
	}
	all := []localOffset{}
	for _, q := range slices.SortedFunc(maps.Keys(l.offsets), Queue.compare) {
		all = append(all, localOffset{q, l.offsets[q]})
	}
	file, err := os.Create(l.path + ".new")
	if err == nil {
		err = errors.Join(json.NewEncoder(file).Encode(all), file.Sync(), file.Close())
	}
	if err == nil {
		err = os.Rename(file.Name(), l.path)
	}
	if l.changed = err != nil; err != nil {
		return fmt.Errorf("cannot keep offsets in %s: %w", l.path, err)
	}
	return nil
}

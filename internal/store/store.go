// Package store is the broker's one durable thing: queues of messages and tables of rows, all
// kept as records of one log.
//
// The leader decides in a [Tx], which sees what is committed plus its own proposals in flight.
// The log records the outcome, and applying it takes no decision. Readers see only what is
// committed. A data directory holds
//
//	log/       the commit log and a snapshot of the rows, which with identity are all that matters
//	identity   this copy's Raft id, term and vote
//	index/     derived: a file per segment, to find messages
//	state/     derived: the rows
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/index"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/state"
)

const (
	// A clean stop seals a segment of this size, so that the next start need not replay it.
	sealOnCloseBytes = 8 << 20
	// A flush can wait long for the disk. Giving up loses nothing: the log has it all.
	flushTimeout = 10 * time.Second
)

// Options say where a store is and what it runs on.
type Options struct {
	FS           vfs.FS
	Dir          string
	Clock        clock.Clock
	Log          *slog.Logger
	SegmentBytes int64           // 0 to suit the disk
	MaxBytes     int64           // of the data directory; 0 for what the volume has
	Network      replica.Network // nil for a lone broker
}

// A Store is an open data directory, as one tenure sees it: see tenure.go. The one that Open
// returns is for no tenure. Run it, and close it after use.
type Store struct {
	*directory
	tenure
}

// A directory is what all tenures share.
type directory struct {
	users   users
	base    *Store
	options Options
	lock    io.Closer
	log     *commitlog.Log
	index   *index.Index
	state   *state.DB
	replica *replica.Replica

	// Owned by the replica's goroutine once started.
	applied uint64
	segment uint64 // of the last entry applied
	replay  progress

	current atomic.Pointer[Store] // the tenure that is told of changes
	showing guard.Turn            // held while it is, and while it is replaced
	copies  atomic.Uint32         // a replica.Copies, of the last entry applied
	holders holders
	copied  atomic.Bool // another member has fetched a file since holders was brought up to date
	// reclaiming is held by whoever calls Reclaim, and while a copy's files are listed.
	reclaiming guard.Turn

	cache     cacheTrimmer
	space     space
	readers   readers
	snapshots disk.Series
	snapshot  atomic.Uint64 // the entry of the one on disk, or 0
	patient   vfs.FS        // for what must not fail when the disk is full
	closing   atomic.Bool
	damage    atomic.Pointer[error] // found in the rows by a reader
	logDamage atomic.Pointer[error] // found in the log by a reader

	started bool
	stopped chan struct{}
	cause   error // why it stopped

	tx      Tx
	mu      guard.Mutex // guards tx
	hasRoom sync.Cond
}

// Open locks a data directory, creating it if need be, and finds the end of its log.
func Open(o Options) (_ *Store, err error) {
	s := &Store{directory: &directory{options: o, stopped: make(chan struct{}), showing: guard.NewTurn(), reclaiming: guard.NewTurn()}}
	s.base = s
	s.current.Store(s)
	s.cache.keep, s.cache.maxAwaited, s.cache.grown = keptCachedBytes, maxAwaitedBytes, make(chan commitlog.Place, 1)
	s.hasRoom.L = &s.mu
	s.tx = Tx{refusal: errFollowing}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.closeFiles())
		}
	}()
	if s.lock, err = Lock(o.FS, o.Dir); err != nil {
		return nil, err
	}
	if err := CheckFinished(o.FS, o.Dir); err != nil {
		return nil, err
	}
	if err := errors.Join(finishSettingAside(o.FS, o.Dir), s.finishReplacing()); err != nil {
		return nil, err
	}
	s.openSpace()
	s.readers.current.Store(new(sync.RWMutex))
	s.snapshots = disk.Series{FS: o.FS, Dir: s.path("log"), Suffix: ".rows"}
	segmentBytes := cmp.Or(o.SegmentBytes, s.Space().segmentBytes())
	if s.log, err = commitlog.Open(commitlog.Options{FS: s.patient, Dir: s.path("log"), SegmentBytes: segmentBytes}); err != nil {
		return nil, withRepair(err, o.Dir)
	}
	if err := s.openState(); err != nil {
		return nil, withRepair(err, o.Dir)
	}
	return s, withRepair(s.recover(), o.Dir)
}

// withRepair adds the cure to an error about damage.
func withRepair(err error, dir string) error {
	if disk.IsDamage(err) {
		return fmt.Errorf("%w. To salvage all that can be saved, run: apogee check --data-dir %s --repair", err, dir)
	}
	return err
}

func (s *Store) path(name string) string { return s.options.FS.PathJoin(s.options.Dir, name) }

// errSharingViolation is how Windows refuses a lock.
const errSharingViolation = syscall.Errno(32)

// Lock takes a data directory's lock, creating the directory if need be.
func Lock(files vfs.FS, dir string) (lock io.Closer, err error) {
	if err = disk.MakeDir(files, dir); err == nil {
		lock, err = files.Lock(files.PathJoin(dir, "lock"))
	}
	// A refused lock is a bare errno, or Pebble's own words if this process holds it.
	_, ofPath := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return lock, nil
	case errors.Is(err, syscall.EAGAIN), errors.Is(err, syscall.EACCES) && !ofPath, strings.Contains(err.Error(), "lock held"):
	case runtime.GOOS == "windows" && errors.Is(err, errSharingViolation):
	default:
		return nil, fmt.Errorf("cannot write to the data directory %s: %w; fix that, or choose another with --data-dir", dir, err)
	}
	return nil, fmt.Errorf("the data directory %s is locked by another Apogee; stop that one, or choose another with --data-dir", dir)
}

// recover brings the index level with the rows. Each has its own checkpoint, and Raft replays
// only what follows that of the rows.
func (s *Store) recover() (err error) {
	var members []byte
	if s.applied, members, err = s.state.Checkpoint(); err != nil {
		return err
	}
	committed := max(s.applied, s.snapshot.Load())
	if s.index, err = index.Open(s.patient, s.path("index"), s.log, committed, s.options.Log); err != nil {
		return err
	}
	committed = max(committed, s.index.Through())
	torn, err := s.log.Recover(committed)
	if err != nil {
		return err
	}
	if s.replay.last = s.log.LastIndex(); torn.Bytes > 0 {
		s.options.Log.Warn("erased a write that a crash interrupted", "file", torn.Path, "offset", torn.Offset, "bytes", torn.Bytes)
	}
	for next := s.index.Through() + 1; next <= s.applied; next++ {
		if err := s.indexAgain(next); err != nil {
			return err
		}
	}
	if err := s.showAll(firsts, s.observeFirst); err != nil {
		return err
	}
	s.replica, err = replica.New(replica.Options{
		Log: s.log, FS: s.patient, IdentityPath: s.path("identity"), HintPath: s.path("applied"),
		Machine: (*machine)(s), Network: s.options.Network,
		Applied: s.applied, Members: members, Committed: committed,
	})
	return err
}

func (s *Store) indexAgain(entry uint64) error {
	place, data, err := replica.ReadProposal(s.log, entry)
	if err == nil {
		_, err = s.index.Add(entry, place, data)
	}
	return err
}

// Run starts the replica, which first replays the tail of the log.
func (s *Store) Run() {
	s.started = true
	s.cache.running.Go(s.trimCache)
	s.replica.Start()
}

// Replica returns this copy's part in its group.
func (s *Store) Replica() *replica.Replica { return s.replica }

// Copies says whether what was last committed is on as many disks as the group promises. A waiter
// asks it about its own records.
func (s *Store) Copies() replica.Copies { return replica.Copies(s.copies.Load()) }

// Stopped is closed when the store takes no more writes. Close then says why.
func (s *Store) Stopped() <-chan struct{} { return s.stopped }

// Close commits what is in flight, checkpoints, and returns any failure that stopped the store.
// No read may be running or follow.
func (s *Store) Close() (err error) {
	s.StopWaiting()
	if s.started {
		s.current.Load().End()
		s.settle()
		s.replica.Close()
		close(s.cache.grown)
		s.cache.running.Wait()
		s.users.await()
		if err = s.cause; errors.Is(err, replica.ErrClosed) {
			err = s.finalCheckpoint()
		}
		err = withRepair(err, s.options.Dir)
	}
	return errors.Join(err, s.closeFiles())
}

// settle refuses further transactions, and waits for those in flight. If they fail, the replica's
// cause says why.
func (s *Store) settle() {
	s.mu.Lock()
	if s.tx.refusal != nil {
		s.mu.Unlock()
		return
	}
	done := make(chan struct{})
	s.tx.store, s.tx.refusal = s.base, unavailable(replica.ErrClosed)
	s.tx.Commit(Committed, WaiterFunc(func(error) { close(done) }))
	<-done
}

func (s *Store) finalCheckpoint() error {
	if s.log.ActiveBytes() >= sealOnCloseBytes && s.applied == s.log.LastIndex() {
		if err := s.log.Roll(); err != nil {
			return err
		}
		if err := s.index.Seal(); err != nil {
			return err
		}
	}
	flushed, err := s.checkpoint()
	if err != nil {
		return err
	}
	return s.awaitFlush(flushed)
}

func (s *Store) awaitFlush(flushed <-chan struct{}) error {
	select {
	case <-flushed:
		return nil
	case <-time.After(flushTimeout):
		return fmt.Errorf("could not write a checkpoint to %s; nothing is lost, but the next start has more to replay", s.path("state"))
	}
}

func (s *Store) checkpoint() (<-chan struct{}, error) {
	if err := s.state.Commit(s.applied); err != nil {
		return nil, err
	}
	return s.state.Flush()
}

func (s *Store) closeFiles() (err error) {
	if s.state != nil {
		err = s.state.Close()
	}
	if s.index != nil {
		err = errors.Join(err, s.index.Close())
	}
	if s.log != nil {
		err = errors.Join(err, s.log.Close())
	}
	if s.lock != nil {
		err = errors.Join(err, s.lock.Close())
	}
	return err
}

package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

type ledger struct {
	held, peak int
	err        error
}

func (l *ledger) Acquire(n int) error {
	if l.err == nil {
		l.held += n
		l.peak = max(l.peak, l.held)
	}
	return l.err
}

func (l *ledger) Release(n int) { l.held -= n }

// A splitter hands out a stream in pieces whose sizes it takes in turn.
type splitter struct {
	stream []byte
	sizes  []int
	reads  int
}

func (s *splitter) Read(p []byte) (int, error) {
	if len(s.stream) == 0 {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), s.sizes[s.reads%len(s.sizes)])], s.stream)
	s.stream, s.reads = s.stream[n:], s.reads+1
	return n, nil
}

// frameOfSize returns a frame that has size bytes in all, or as few as a frame can have.
func frameOfSize(opaque, size int) []byte {
	c := Command{Header: Header{Opaque: int32(opaque), Format: Format(opaque % 2)}, Fields: []Field{{[]byte("i"), []byte("k\x01v")}}}
	c.Body = make([]byte, max(size-len(encode(&c)), 0))
	_, _ = rand.NewChaCha8([32]byte{byte(opaque)}).Read(c.Body)
	return encode(&c)
}

// checkReads reads frames, of which the last lacks cut bytes, in pieces of the given sizes.
func checkReads(t fataler, frames [][]byte, cut int, sizes []int) {
	stream, budget := bytes.Join(frames, nil), new(ledger)
	r := NewReader(&splitter{stream: stream[:len(stream)-cut], sizes: sizes}, budget)
	end := io.EOF
	if cut > 0 {
		frames, end = frames[:len(frames)-1], io.ErrUnexpectedEOF
	}
	for i, frame := range frames {
		c, err := r.Next()
		if err != nil || !bytes.Equal(encode(c), frame) {
			t.Fatalf("frame %d, of %d bytes, was misread; error %v", i, len(frame), err)
		}
		if large := len(frame) > busyBufferBytes; large && budget.held != len(frame) || !large && budget.held != 0 {
			t.Fatalf("frame %d, of %d bytes, holds %d of the budget", i, len(frame), budget.held)
		}
	}
	if _, err := r.Next(); !errors.Is(err, end) {
		t.Fatalf("the stream ended with %v, want %v", err, end)
	}
	if cut == 0 && budget.held != 0 {
		t.Fatalf("%d bytes of the budget are held between frames", budget.held)
	}
	if r.Release(); budget.held != 0 {
		t.Fatalf("%d bytes of the budget were never given back", budget.held)
	}
}

func TestReaderUnderEverySplitOfSmallFrames(t *testing.T) {
	frames := [][]byte{frameOfSize(1, 40), frameOfSize(2, 0), frameOfSize(3, 0)}
	total := len(bytes.Join(frames, nil))
	for first := 1; first < total; first++ {
		for second := 1; first+second <= total; second++ {
			checkReads(t, frames, 0, []int{first, second, total})
		}
	}
}

func TestReaderUnderRandomSplits(t *testing.T) {
	near := func(n int) *rapid.Generator[int] { return rapid.IntRange(n-prefixBytes, n+prefixBytes) }
	size := rapid.OneOf(rapid.IntRange(1, 200), near(quietBufferBytes/2), near(quietBufferBytes), near(busyBufferBytes), rapid.IntRange(1, 5*busyBufferBytes))
	rapid.Check(t, func(t *rapid.T) {
		var frames [][]byte
		for i, n := range rapid.SliceOfN(size, 1, 8).Draw(t, "frames") {
			frames = append(frames, frameOfSize(i, n))
		}
		cut := rapid.OneOf(rapid.Just(0), rapid.IntRange(0, len(frames[len(frames)-1])-1)).Draw(t, "cut")
		checkReads(t, frames, cut, rapid.SliceOfN(size, 1, 8).Draw(t, "reads"))
	})
}

func TestReaderTakesTheLargestFrameAndNoMore(t *testing.T) {
	checkReads(t, [][]byte{frameOfSize(1, MaxFrameBytes), frameOfSize(2, 0)}, 0, []int{1 << 20})
	prefix := frameOfSize(1, MaxFrameBytes+1)[:prefixBytes]
	if _, err := NewReader(bytes.NewReader(prefix), nil).Next(); !errors.Is(err, ErrMalformed) {
		t.Errorf("the prefix of an oversized frame gave %v", err)
	}
}

func TestReaderBudget(t *testing.T) {
	frame, budget := frameOfSize(1, 1<<20), new(ledger)
	if _, err := NewReader(bytes.NewReader(frame[:busyBufferBytes-1]), budget).Next(); !errors.Is(err, io.ErrUnexpectedEOF) || budget.peak != 0 {
		t.Errorf("a mere claim took %d bytes of the budget; error %v", budget.peak, err)
	}
	budget.err = errors.New("closing")
	r := NewReader(bytes.NewReader(frame), budget)
	_, err := r.Next()
	if r.Release(); !errors.Is(err, budget.err) || budget.held != 0 {
		t.Errorf("a refused budget gave %v and left %d bytes held", err, budget.held)
	}
}

func TestReaderUsesBytesThatComeWithAnError(t *testing.T) {
	r := NewReader(iotest.DataErrReader(bytes.NewReader(frameOfSize(7, 0))), nil)
	if c, err := r.Next(); err != nil || c.Opaque != 7 {
		t.Errorf("got %+v and %v", c, err)
	}
}

func TestReaderShrinksWhenItsPeerQuietens(t *testing.T) {
	r := NewReader(bytes.NewReader(append(frameOfSize(1, 1<<20), frameOfSize(2, 0)...)), nil)
	for err := error(nil); err == nil; {
		_, err = r.Next()
	}
	if room := cap(r.buf.B); room >= 2*quietBufferBytes {
		t.Errorf("a quiet reader holds %d bytes", room)
	}
}

package transport

import (
	"testing"
	"testing/synctest"

	"github.com/apogee/apogee/internal/wire"
)

// admitting lets in whoever asks for an echo.
type admitting struct {
	Session
	conn *Conn
}

func (s admitting) Serve(request *wire.Command) {
	if request.Code == echo && !s.conn.admitted.Load() {
		s.conn.Admit(nil)
	}
	s.Session.Serve(request)
}

func behindGate(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		limits := DefaultLimits
		limits.Connections = 2 * strangersShare
		f := setUpWith(t, limits)
		f.Protect(nil, func(c *Conn, door Session) Session { return admitting{door, c} })
		test(t, f)
	})
}

func TestTheOldestStrangerMakesRoom(t *testing.T) {
	behindGate(t, func(_ *testing.T, f *fixture) {
		user := f.pipe()
		user.Call(echo, nil, nil).OK()
		oldest, older, newest := f.pipe(), f.pipe(), f.pipe()
		oldest.AwaitClose()
		older.Call(echo, nil, nil).OK()
		newest.Call(post, nil, nil).OK()

		for range strangerSweeps {
			f.closeIdle()
		}
		newest.AwaitClose()
		user.Call(echo, nil, nil).OK()
		older.Call(echo, nil, nil).OK()
	})
}

func TestAStrangersLargeFrameTakesNothingFromUsers(t *testing.T) {
	behindGate(t, func(t *testing.T, f *fixture) {
		stranger := f.pipe()
		frame, _ := stranger.Encode(post, nil, make([]byte, wire.MaxFrameBytes-1000))
		if _, err := stranger.Socket.Write(frame[:len(frame)-1]); err != nil {
			t.Fatal(err)
		}
		sends, huge := f.limits.lanes()
		if !f.sendFrames.TryAcquire(sends) || !f.hugeFrames.TryAcquire(huge) || f.strangerFrames.TryAcquire(1<<20) {
			t.Fatal("it does not hold the strangers' budget alone")
		}
		f.sendFrames.Release(sends)
		f.hugeFrames.Release(huge)
	})
}

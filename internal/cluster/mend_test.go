package cluster

import (
	"bytes"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apogee/apogee/internal/replica"
)

func TestAFileIsSentAtTheCatchUpRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = replica.CatchUpRate / 8
		near, far := net.Pipe()
		began := time.Now()
		go func() {
			sendFile(near, bytes.NewReader(make([]byte, 2*size)), size)
			_ = near.Close()
		}()
		if n, err := io.Copy(io.Discard, far); n != size || err != nil || time.Since(began) != time.Second/8 {
			t.Errorf("got %d bytes in %v (%v), want %d in an eighth of a second", n, time.Since(began), err, size)
		}
	})
}

package cli

import (
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestASecondSignalAbortsButAnEchoDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals, aborted := make(chan os.Signal), false
		ctx := UntilSignal(signals, func() { aborted = true })
		time.Sleep(time.Hour)
		signals <- os.Interrupt
		signals <- os.Interrupt
		if synctest.Wait(); ctx.Err() == nil || aborted {
			t.Fatalf("after a signal and its echo: context %v, aborted %t; want a plain stop", ctx.Err(), aborted)
		}
		time.Sleep(echoWindow)
		signals <- os.Interrupt
		if synctest.Wait(); !aborted {
			t.Error("the second signal did not abort")
		}
	})
}

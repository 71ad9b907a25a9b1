package cli

import (
	"context"
	"os"
	"time"
)

// echoWindow is how soon a signal is taken for the same one, sent to the process and to its group.
const echoWindow = 250 * time.Millisecond

// UntilSignal returns a context that the first signal ends. A second one calls abort.
func UntilSignal(signals <-chan os.Signal, abort func()) context.Context {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		<-signals
		first := time.Now()
		stop()
		for range signals {
			if time.Since(first) >= echoWindow {
				abort()
				return
			}
		}
	}()
	return ctx
}

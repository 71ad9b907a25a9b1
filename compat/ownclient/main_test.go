// Package ownclient tests Apogee's own Go client against real servers, and beside the stock Java client.
package ownclient

import (
	"log"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/apogee/apogee/compat/internal/harness"
)

func TestMain(m *testing.M) {
	if code := harness.Main(m); code != 0 {
		os.Exit(code)
	} else if err := goleak.Find(); err != nil {
		log.Fatal(err)
	}
}

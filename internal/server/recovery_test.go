package server_test

import (
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/server"
)

func TestAFailedRecoveryIsReportedAndDoesNotPanic(t *testing.T) {
	b := start(t)
	b.stop()
	want(t, "the error of the removal", b.disk.RemoveAll("data/log"), nil)
	if _, err := server.Start(b.config); err == nil || !strings.Contains(err.Error(), "data/log") {
		t.Fatalf("Start returned %v, want an error that names the log", err)
	}
}

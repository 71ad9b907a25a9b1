// Package http is the door for browsers, probes and scripts.
package http

import (
	"io"
	"net/http"
)

// Handler serves /healthz, which answers 200 while ready reports that clients can be served.
func Handler(ready func() bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "starting or stopping", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	return mux
}

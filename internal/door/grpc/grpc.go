// Package grpc holds the port of RocketMQ 5's gRPC clients. Apogee does not implement their
// protocol, and this door tells them so.
package grpc

import "net/http"

// Handler answers every call with the status UNIMPLEMENTED.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Grpc-Status", "12")
		w.Header().Set("Grpc-Message", "Apogee does not implement the gRPC protocol; use a remoting client with the name server's port")
	})
}

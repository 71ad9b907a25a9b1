package client

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
)

// Config says how to reach a cluster. Only NameServers is needed.
type Config struct {
	// NameServers lists hosts or IPs, with the port unless it is 9876: "mq-1;mq-2:9877".
	NameServers string
	// TLS, if set, is used on every connection. Without a ServerName, each host is verified.
	TLS *tls.Config
	// AccessKey and SecretKey, if set, sign every request. SecurityToken is for temporary keys.
	AccessKey, SecretKey, SecurityToken string

	// Logger hears of what fails in the background. Nil means [slog.Default].
	Logger *slog.Logger
	Hooks  Hooks
	// Dial, if set, opens the TCP connections.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Hooks are for tracing and metrics. Each may be nil.
type Hooks struct {
	// Send is called as each message is accepted, with a copy whose Properties it may add to.
	// What it returns, unless nil, is told the outcome.
	Send func(ctx context.Context, m *Message) (done func(Receipt, error))
	// Handle wraps each call of a [Consumer]'s handler. It sees a panic as an error.
	Handle func(ctx context.Context, d *Delivery, next Handler) error
}

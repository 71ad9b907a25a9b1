// Package client sends and consumes messages, on Apogee or on Apache RocketMQ.
//
//   - A [Producer] sends: at once, in the background, in order by key, later, or in a transaction.
//   - A [Consumer] calls a [Handler] for each message, and retries those that fail.
//   - A [Reader] returns messages when it is asked, and commits when it is told.
//
// Each has its own connections, is safe for concurrent use, and must be closed. Consumers and
// readers can share a group with Java's. The package apogeetest starts a broker for tests.
package client

//go:build unix

package chaos

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Each client has a topic, named CLIENT-KIND, for each kind of work.
const (
	plain   = "plain"   // default retries, and a group whose commits are answered
	ordered = "ordered" // a queue chosen by key, and an orderly consumer
	timer   = "timer"
	txn     = "txn"
)

func kindOf(topic string) string { return topic[strings.LastIndex(topic, "-")+1:] }

// A body is KEY/STEP/DUE. One thread sends a key's steps in turn, and never repeats one that failed.
type body struct {
	key, step int
	due       int64 // of a timer, in Unix milliseconds
}

func (b body) String() string { return fmt.Sprintf("%d/%d/%d", b.key, b.step, b.due) }

// commits is the outcome of a transaction, whenever it is asked for.
func (b body) commits() bool { return b.step%2 == 0 }

// parseBody gives other text a key that nobody sends.
func parseBody(text string) (b body) {
	if _, err := fmt.Sscanf(text, "%d/%d/%d", &b.key, &b.step, &b.due); err != nil {
		return body{key: -1}
	}
	return b
}

// An event is a driver's line: VERB TOPIC BODY QUEUE OFFSET TIME NOTE, with - for a missing word.
//
//	acked, failed            a send; the note is its milliseconds, or its error
//	got                      a push consumer was given a message
//	committed, uncommitted   a commit of an offset was answered, or failed
//	read, unread             so was a query for it
//	stopped                  the driver has made its last send
//	stored                   not from a driver: a queue holds the message at the end
type event struct {
	verb, topic string
	body
	queue      string // BROKER/NUMBER
	offset, at int64
	note       string
}

func (e event) String() string {
	return fmt.Sprintf("%s %s %s %s %d %d %s", e.verb, e.topic, e.body, cmp.Or(e.queue, "-"), e.offset, e.at, e.note)
}

func parseEvent(line string) (e event, err error) {
	words := strings.SplitN(line, " ", 7)
	if len(words) < 7 {
		return e, fmt.Errorf("a driver printed %q", line)
	}
	e = event{verb: words[0], topic: words[1], body: parseBody(words[2]), queue: words[3], note: words[6]}
	if e.offset, err = strconv.ParseInt(words[4], 10, 64); err == nil {
		e.at, err = strconv.ParseInt(words[5], 10, 64)
	}
	return e, err
}

// A message is one send, a slot is one offset of one queue, and a series is one key's sends.
type (
	message struct {
		topic string
		body
	}
	slot struct {
		topic, queue string
		offset       int64
	}
	series struct {
		topic string
		key   int
	}
)

func (e event) message() message { return message{e.topic, e.body} }
func (e event) slot() slot       { return slot{e.topic, e.queue, e.offset} }
func (e event) series() series   { return series{e.topic, e.key} }

// deliverable is false for a transaction that is rolled back.
func (e event) deliverable() bool { return kindOf(e.topic) != txn || e.commits() }

// A history has each driver's events in the order printed.
type history []event

func (h history) of(verbs ...string) (events history) {
	for _, e := range h {
		for _, verb := range verbs {
			if e.verb == verb {
				events = append(events, e)
			}
		}
	}
	return events
}

func (h history) byMessage() map[message]history {
	events := map[message]history{}
	for _, e := range h {
		events[e.message()] = append(events[e.message()], e)
	}
	return events
}

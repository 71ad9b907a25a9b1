package ownclient

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
)

func TestKeysGoToTheQueuesThatJavaPicks(t *testing.T) {
	s := withTopic(t, 7)
	java := s.java(new(journal))
	keys := []string{"a", "订单-42", "🚚", "polygenelubricants"} // the last has the lowest hash there is
	for i := range 20 {
		keys = append(keys, fmt.Sprint("order-", i*987654321))
	}
	for _, key := range keys {
		receipt := s.send(client.Message{Topic: s.topic, OrderKey: key, Body: []byte(key)})[0]
		s.want("the queue of "+key, receipt.Queue.ID, java("keyed", key))
	}
}

func TestCompressionBothWays(t *testing.T) {
	s, j, in := withTopic(t, 1), new(journal), new(inbox)
	java := s.java(j)
	var sent []string
	for name, compression := range map[string]client.Compression{"ZLIB": client.Zlib, "LZ4": client.LZ4, "ZSTD": client.Zstd} {
		ours, theirs := strings.Repeat("go-"+name, 3000), strings.Repeat("java-"+name, 3000)
		_, err := s.producer(client.ProducerOptions{Compression: compression}).Send(s.ctx(), s.message(ours))
		s.must(err)
		java("compressed", name, theirs)
		sent = append(sent, ours, theirs)
	}
	s.want("what Go reads", bodies(s.stored(s.topic, len(sent))), strings.Join(sent, " "))
	java("join", "java", "concurrent", "*")
	s.await(func() error { return differ("the number that Java has read", len(j.all()), len(sent)) })
	for _, e := range j.all() {
		if in.add(e.body); e.storedBytes > len(e.body)/4 {
			t.Errorf("%.10s was stored in %d bytes, so it was not compressed", e.body, e.storedBytes)
		}
	}
	s.awaitWords(in, strings.Join(sent, " "))
}

func TestJavaReplies(t *testing.T) {
	s := withTopic(t, 2)
	s.java(new(journal))("join", "java", "replying", "*")
	s.wantReplies()
}

func TestJavaRequests(t *testing.T) {
	s := withTopic(t, 2)
	answered := s.respond()
	s.want("the reply", s.java(new(journal))("request", "ping"), "re:ping")
	s.awaitWords(answered, "ping")
}

func TestGoAndJavaShareAGroup(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"concurrent", "ordered"} {
		t.Run(mode, func(t *testing.T) {
			s, j := withTopic(t, 7), new(journal)
			java, leave := s.java(j), map[string]func(){}
			l := s.startLoad(s.producer(client.ProducerOptions{}), 100*time.Millisecond)
			for name := range strings.FieldsSeq("go1 java1 go2 go1 java2 go2 java1 go3 java2") { // each joins, and then leaves
				began := time.Now()
				switch {
				case leave[name] != nil:
					leave[name]()
					delete(leave, name)
				case strings.HasPrefix(name, "java"):
					java("join", name, mode, loadTags)
					leave[name] = func() { java("leave", name) }
				default:
					c := s.consumer(client.ConsumerOptions{Subscriptions: s.loadSubscription(), Start: client.First(), Ordered: mode == "ordered"}, j.handler(name))
					leave[name] = func() { s.must(c.Close()) }
				}
				members, after := slices.Sorted(maps.Keys(leave)), l.latest()
				// Java's own timers can hold a queue up for 30 s, or until its lock lapses.
				harness.Await(t, 2*harness.Patience, func() error { return sharedBy(members, j, after) })
				t.Logf("%v share the queues after %v", members, time.Since(began).Round(time.Millisecond))
			}
			l.stop()
			s.judge(l, j, mode == "ordered")
		})
	}
}

// sharedBy looks for a later step of the load that came once for each key, and to all these members.
func sharedBy(members []string, j *journal, after int) error {
	takers, keys := map[int][]string{}, map[int][]byte{}
	for _, e := range j.all() {
		if key, n := e.step(); n > after {
			takers[n], keys[n] = append(takers[n], e.member), append(keys[n], key)
		}
	}
	for n := range takers {
		slices.Sort(takers[n])
		if slices.Sort(keys[n]); string(keys[n]) == loadKeys && slices.Equal(slices.Compact(takers[n]), members) {
			return nil
		}
	}
	return fmt.Errorf("%v do not share the queues", members)
}

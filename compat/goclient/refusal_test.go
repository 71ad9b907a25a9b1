package goclient

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

const (
	messageIllegal   = 13
	invalidParameter = 29
)

// Unlike Java, this client checks neither sizes nor names, so these reach the broker.
func TestBadSendIsRefusedAndHarmless(t *testing.T) {
	t.Parallel()
	badName := func(suffix string) func(*scenario) []*primitive.Message {
		return func(s *scenario) []*primitive.Message {
			return []*primitive.Message{primitive.NewMessage(s.topic+suffix, []byte("bad"))}
		}
	}
	for name, tc := range map[string]struct {
		messages     func(*scenario) []*primitive.Message
		code         int
		rocketMQDoes string
	}{
		"body one byte too large": {func(s *scenario) []*primitive.Message {
			return []*primitive.Message{s.message(noise(1, maxBody+1))}
		}, messageIllegal, ""},
		"batch too large in all": {func(s *scenario) []*primitive.Message {
			return []*primitive.Message{s.message(noise(1, maxBody*3/4)), s.message(noise(2, maxBody*3/4))}
		}, messageIllegal, "answers with a system error, which clients retry"},
		"space in the topic": {badName(" x"), invalidParameter, ""},
		"path in the topic":  {badName("/../x"), invalidParameter, ""},
		"topic too long":     {badName(strings.Repeat("x", 128)), invalidParameter, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if tc.rocketMQDoes != "" {
				harness.ApogeeOnly(t, tc.rocketMQDoes)
			}
			s := withTopic(t, 1)
			bystander := s.subscribe("*")
			s.send(s.message("before"))
			bystander.awaitExactly(harness.Patience, "before")
			offender := s.newProducer(uncompressed, producer.WithRetry(0))
			bad := tc.messages(s)

			_, err := offender.SendSync(t.Context(), bad...)

			if err == nil || !strings.HasPrefix(err.Error(), fmt.Sprintf("CODE: %d,", tc.code)) {
				t.Fatalf("got %v, want response code %d", err, tc.code)
			}
			_, err = offender.SendSync(t.Context(), s.message("offender"))
			must(t, err)
			s.send(s.message("after"))
			want := []string{"before", "offender", "after"}
			bystander.awaitExactly(harness.Promptly, want...)
			equal(t, "stored", bodies(s.read(0, 3)), want)
			equal(t, "the topic sent to exists", s.listed(bad[0].Topic), bad[0].Topic == s.topic)
		})
	}
}

func TestNoAutoCreate(t *testing.T) {
	s := newScenario(t, harness.Own(t, harness.Options{NoAutoCreate: true}))

	_, err := s.newProducer().SendSync(t.Context(), s.message("no"))

	if err == nil || !strings.Contains(err.Error(), "route info not found") {
		t.Fatalf("got %v, want no route", err)
	}
	equal(t, "listed", s.listed(s.topic), false)

	s.createTopic(1)
	s.send(s.message("yes"))
	equal(t, "stored", bodies(s.read(0, 1)), []string{"yes"})
}

package message

import (
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/refusal"
)

func TestTopicNames(t *testing.T) {
	for _, name := range []string{"a", "azAZ09%|_-", strings.Repeat("x", 127)} {
		if err := CheckTopicName(name); err != nil {
			t.Errorf("%q: %v", name, err)
		}
	}
	for name, phrase := range map[string]string{
		"": "1 to 127", strings.Repeat("x", 128): "1 to 127", "a.b": "'.'", "../a": "'.'", "a b": "' '", "café": "'é'", "\xff": "ASCII", "a\x00": "ASCII",
	} {
		if err := CheckTopicName(name); refusal.KindOf(err) != refusal.Invalid || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q: got %v, want a refusal that says %s", name, err, phrase)
		}
	}
}

func TestLongestGroupHasAValidRetryTopic(t *testing.T) {
	longest := strings.Repeat("g", 120)
	if CheckGroupName(longest) != nil || CheckTopicName(RetryPrefix+longest) != nil || CheckGroupName(longest+"g") == nil {
		t.Error("the limit on a group's name is not 120 bytes, or its retry topic does not fit")
	}
}

package refusal

import (
	"errors"
	"fmt"
	"testing"
)

func TestKindSurvivesWrapping(t *testing.T) {
	refused := NoTopic.Errorf("no topic %q", "T")
	if refused.Error() != `no topic "T"` {
		t.Errorf("the text is %q", refused)
	}
	for err, want := range map[error]Kind{
		refused:                            NoTopic,
		fmt.Errorf("sending: %w", refused): NoTopic,
		errors.New("the disk broke"):       Internal,
	} {
		if got := KindOf(err); got != want {
			t.Errorf("%v: got kind %d, want %d", err, got, want)
		}
	}
}

package message

import (
	"slices"
	"testing"
)

func TestQueueMap(t *testing.T) {
	var m QueueMap[int]
	if m.Drop(1); m.Get(QueueID{1, 0}) != 0 {
		t.Error("the zero map is not empty")
	}
	*m.At(QueueID{1, 0}) = 10
	*m.At(QueueID{1, 2}) = 12
	*m.At(QueueID{1, 2}.Held()) = -12
	*m.At(QueueID{2, 0}) = 20
	if got := []int{m.Get(QueueID{1, 2}), m.Get(QueueID{1, 2}.Held()), m.Get(QueueID{1, 3})}; !slices.Equal(got, []int{12, -12, 0}) {
		t.Errorf("the last queue, its hidden one and the one beyond hold %v", got)
	}
	if m.Drop(1); m.Get(QueueID{1, 0}) != 0 || m.Get(QueueID{2, 0}) != 20 {
		t.Errorf("dropping a topic left %v", m.topics)
	}
}

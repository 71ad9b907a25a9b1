package message

import (
	"slices"
	"testing"
)

func TestQueueMap(t *testing.T) {
	var m QueueMap[int]
	if m.Get(QueueID{1, 0}) != 0 || m.Drop(1) != nil {
		t.Error("the zero map is not empty")
	}
	*m.At(QueueID{1, 0}) = 10
	*m.At(QueueID{1, 2}) = 12
	*m.At(QueueID{2, 0}) = 20
	if got := []int{m.Get(QueueID{1, 2}), m.Get(QueueID{1, 3})}; !slices.Equal(got, []int{12, 0}) {
		t.Errorf("the last queue and the one beyond hold %v", got)
	}
	if got := m.Drop(1); !slices.Equal(got, []int{10, 0, 12}) || m.Get(QueueID{1, 0}) != 0 || m.Get(QueueID{2, 0}) != 20 {
		t.Errorf("dropping a topic returned %v and left %v", got, m.topics)
	}
}

package multimap

import (
	"reflect"
	"testing"
)

func TestNoEmptyInnerMapIsKept(t *testing.T) {
	var m Map[string, int, bool]
	m.Remove("absent", 1)
	m.Put("a", 1, true)
	m.Put("a", 2, true)
	m.Put("a", 2, false)
	m.Put("b", 1, true)
	m.Remove("a", 1)
	m.Remove("a", 3)
	m.Remove("b", 1)
	if want := (Map[string, int, bool]{"a": {2: false}}); !reflect.DeepEqual(m, want) {
		t.Errorf("got %v, want %v", m, want)
	}
}

package console

import "testing"

func TestALoginLeadsOnlyToALocalPath(t *testing.T) {
	for _, next := range []string{"", "topics", "https://example.test/", "//example.test", `/\example.test`, "/\t/example.test", "javascript:alert(1)"} {
		if got := localPath(next); got != "/" {
			t.Errorf("%q leads to %q", next, got)
		}
	}
	if next := "/topics/%25DLQ%25g?q=a//b"; localPath(next) != next {
		t.Errorf("%q leads to %q", next, localPath(next))
	}
}

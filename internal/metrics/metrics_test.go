package metrics

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestFilesNameTheMetricsThatThereAre(t *testing.T) {
	name, source, manual := regexp.MustCompile(`\b(rocketmq|apogee)_\w+`), read(t, "metrics.go"), read(t, "../../docs/monitoring.md")
	for _, used := range name.FindAllString(manual+read(t, "../../deploy/monitoring/alerts.yml")+read(t, "../../deploy/monitoring/grafana-dashboard.json"), -1) {
		if !strings.Contains(source, `"`+used+`"`) {
			t.Errorf("there is no metric %s", used)
		}
	}
	for _, defined := range name.FindAllString(source, -1) {
		if !strings.Contains(manual, "`"+defined+"`") {
			t.Errorf("the manual lacks %s", defined)
		}
	}
}

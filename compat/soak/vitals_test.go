package soak

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
)

const mebibyte = 1 << 20

// A vital is a figure that must stay flat: at most so many times its early level, plus some slack.
type vital struct {
	name, metric        string // summed over the nodes
	unit, factor, slack float64
}

var vitals = [...]vital{
	{"heap MiB", "go_memstats_heap_inuse_bytes", mebibyte, 1.2, 8},
	{"reserved MiB", "go_memstats_sys_bytes", mebibyte, 1.2, 16}, // resident memory would count the log's mapped pages
	{"goroutines", "go_goroutines", 1, 1.1, 10},
	{"files", "process_open_fds", 1, 1.1, 10},
	{"disk MiB", "rocketmq_storage_size_bytes", mebibyte, 1.3, 200},
	{"p99 ms", "", 1, 2, 1},
}

type sample [len(vitals)]float64

// watch samples thirty times while the loads run.
func (s *soak) watch() (history []sample) {
	began := time.Now()
	for i := 1; i <= 30 && !s.Failed(); i++ {
		time.Sleep(time.Until(began.Add(*duration / 30 * time.Duration(i))))
		now := sample{len(vitals) - 1: s.latencies.p99().Seconds() * 1000}
		for _, node := range s.cluster.Nodes {
			metrics, err := s.api("GET", "/metrics", node)
			s.ok(err)
			for v, vital := range vitals[:len(vitals)-1] {
				for _, match := range regexp.MustCompile(`(?m)^`+vital.metric+`\S* (\S+)$`).FindAllStringSubmatch(metrics, -1) {
					value, err := strconv.ParseFloat(match[1], 64)
					s.ok(err)
					now[v] += value / vital.unit
				}
			}
		}
		line := fmt.Sprintf("%7v", time.Since(began).Round(time.Second))
		for v, vital := range vitals {
			line += fmt.Sprintf("  %s %.1f", vital.name, now[v])
		}
		s.Log(line)
		history = append(history, now)
	}
	return history
}

// growth compares the medians of the middle and last thirds. In the first, retention has yet to settle.
func growth(history []sample) (faults []string) {
	third := len(history) / 3
	for v, vital := range vitals {
		median := func(samples []sample) float64 {
			values := make([]float64, len(samples))
			for i := range samples {
				values[i] = samples[i][v]
			}
			slices.Sort(values)
			return values[len(values)/2]
		}
		if early, late := median(history[third:len(history)-third]), median(history[len(history)-third:]); early == 0 || late > early*vital.factor+vital.slack {
			faults = append(faults, fmt.Sprintf("%s went from %.1f to %.1f", vital.name, early, late))
		}
	}
	return faults
}

func TestGrowthIsNoticed(t *testing.T) {
	var history []sample
	for i := range 30 {
		history = append(history, sample{40, 60, 300 + 10*float64(i), 50, 900, 2})
	}
	if faults := growth(history); len(faults) != 1 || !strings.HasPrefix(faults[0], "goroutines") {
		t.Errorf("a leak of goroutines gives %q", faults)
	}
}

func (s *soak) api(method, path string, node *harness.Node) (string, error) {
	request, err := http.NewRequestWithContext(s.Context(), method, "http://"+node.HTTP()+path, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= 300 {
		err = fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return string(text), err
}

type latencies struct {
	mu  sync.Mutex
	all []time.Duration
}

func (l *latencies) add(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, d)
}

// p99 is of those added since it was last called.
func (l *latencies) p99() time.Duration {
	l.mu.Lock()
	all := l.all
	l.all = nil
	l.mu.Unlock()
	if len(all) == 0 {
		return 0
	}
	slices.Sort(all)
	return all[len(all)*99/100]
}

//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
	"github.com/apogee/apogee/internal/operate"
)

const (
	topicsOfGroup  = 50
	deepBacklog    = 20_000_000
	answerGoal     = 200 * time.Millisecond
	scrapeInterval = 15 * time.Second
)

func (t *trial) admin(ctx context.Context) error {
	o := t.options()
	o.Queues = queuesOfTopic
	fleet, err := bench.NewFleet(ctx, o)
	if err != nil {
		return err
	}
	o = t.options()
	o.Batch, o.InFlight, o.Duration, o.Count = backlogBatch, 8, time.Hour, t.size(full, deepBacklog, backlogBatch)
	backlog, err := bench.NewBacklog(ctx, o)
	if err != nil {
		return err
	}
	topic, err := backlog.Subscribe(ctx, "deep")
	for _, t.stage = range stages {
		var paths []string
		if err == nil {
			err = t.crowd(ctx, fleet, backlog)
		}
		if err == nil {
			paths, err = t.adminPaths(ctx, topic)
		}
		if err == nil {
			err = cmp.Or(t.timeAnswers(ctx, paths), t.sendBeside(ctx, paths), t.scrape(ctx))
		}
	}
	return err
}

// crowd grows the server to the present stage.
func (t *trial) crowd(ctx context.Context, fleet *bench.Fleet, backlog *bench.Backlog) error {
	topics, sweep := t.size(t.stage, topicCount, 1), t.options()
	sweep.Count, sweep.Duration = topics*queuesOfTopic, time.Hour
	if err := fleet.Grow(ctx, topics); err != nil {
		return err
	} else if _, err := fleet.Send(ctx, sweep); err != nil {
		return err
	} else if _, err := backlog.Grow(ctx, t.size(t.stage, deepBacklog, backlogBatch)); err != nil {
		return err
	}
	return fleet.Subscribe(ctx, topicsOfGroup)
}

func (t *trial) fetch(ctx context.Context, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+t.server.HTTP+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s: %.300s", path, response.Status, body)
	}
	return body, err
}

func (t *trial) adminPaths(ctx context.Context, topic string) (paths []string, err error) {
	var page operate.Messages
	body, err := t.fetch(ctx, "/api/v1/topics/"+topic+"/messages")
	if err = cmp.Or(err, json.Unmarshal(body, &page)); err != nil || len(page.Messages) == 0 {
		return nil, fmt.Errorf("the backlog's messages cannot be listed: %w", err)
	}
	for _, path := range []string{
		"/topics", "/topics?containing=77", "/topics/" + topic, "/groups", "/groups/deep", "/groups/group-0", "/groups/deep/dead-letters", "/timers", "/transactions",
		"/overview", "/cluster", "/topics?limit=1000", "/groups?limit=1000", "/groups/deep/explanation", "/groups/group-0/explanation",
		"/topics/" + topic + "/messages?start=newest", "/topics/" + topic + "/messages?containing=absent", "/trace?topic=" + topic + "&key=" + page.Messages[0].Keys[0],
	} {
		paths = append(paths, "/api/v1"+path)
	}
	return append(paths, "/metrics", "/", "/topics", "/topics/"+topic, "/topics/"+topic+"/messages", "/groups", "/groups/deep", "/groups/group-0", "/dead-letters", "/send"), nil
}

func (t *trial) timeAnswers(ctx context.Context, paths []string) error {
	longest := map[string]time.Duration{}
	for range t.Windows {
		for _, path := range paths {
			began := time.Now()
			if _, err := t.fetch(ctx, path); err != nil {
				return err
			}
			longest[path] = max(longest[path], time.Since(began))
		}
		if err := sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	var worst time.Duration
	for _, path := range paths {
		log.Printf("%4d ms: %s", longest[path].Milliseconds(), path)
		worst = max(worst, longest[path])
	}
	t.recordTime("Admin: the slowest call or page", worst, answerGoal)
	return nil
}

func (t *trial) sendBeside(ctx context.Context, paths []string) (err error) {
	alone, beside, next := make([]float64, t.Windows), make([]float64, t.Windows), 0
	for i := 0; i < t.Windows && err == nil; i++ {
		if alone[i], err = t.liveP99(ctx, "no operator and no"); err != nil {
			return err
		}
		pausing, stop := context.WithCancel(ctx)
		ended := make(chan error)
		go func() {
			var err error
			for ; err == nil && sleep(pausing, 100*time.Millisecond) == nil; next++ {
				_, err = t.fetch(ctx, paths[next%len(paths)])
			}
			ended <- err
		}()
		beside[i], err = t.liveP99(ctx, "an operator and no")
		stop()
		err = cmp.Or(<-ended, err)
	}
	t.record("Admin: live sends' p99 beside an operator; alone", fmt.Sprintf("%.1f ms; %.1f ms", rig.Median(beside), rig.Median(alone)), "", false)
	return err
}

func (t *trial) scrape(ctx context.Context) error {
	const scrapes = 20
	before := t.server.Processes.CPU()
	for range scrapes {
		if _, err := t.fetch(ctx, "/metrics"); err != nil {
			return err
		} else if err := sleep(ctx, time.Second); err != nil { // so that lags are surveyed again
			return err
		}
	}
	share := 100 * float64(t.server.Processes.CPU()-before) / float64(scrapes*scrapeInterval)
	t.record("Admin: a scrape every 15 s, as a share of the core", fmt.Sprintf("%.2f%%", share), "under 2%", share < 2)
	return nil
}

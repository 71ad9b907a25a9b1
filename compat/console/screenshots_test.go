//go:build screenshots

package console

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
)

// TestScreenshots leaves a picture of every page among its artifacts, and rewrites docs/console.png.
func TestScreenshots(t *testing.T) {
	s := openShop(t)
	s.addOffline("fraud-check", "page-views")
	s.consume(client.ConsumerOptions{Group: "recommendations"}, client.Subscription{Topic: "page-views"}, succeed)
	s.consume(client.ConsumerOptions{Group: "advertising"}, client.Subscription{Topic: "page-views", Tags: "paid"}, succeed)
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	for topic, usual := range map[string]float64{"page-views": 90, "orders": 3} {
		sending.Go(func() { s.trade(t.Context(), topic, usual) })
	}
	browse(t, s.site, "screenshots")
	picture, err := os.ReadFile(filepath.Join(t.ArtifactDir(), "docs.png"))
	s.must(err)
	if len(picture) > 200_000 {
		t.Fatalf("the picture takes %d bytes; keep it under 200 KB", len(picture))
	}
	s.must(os.WriteFile("../../docs/console.png", picture, 0o600))
}

// trade sends about so many messages ten times a second, in waves.
func (s *shop) trade(ctx context.Context, topic string, usual float64) {
	for tick, round, next := time.Tick(100*time.Millisecond), 0.0, 1000; ctx.Err() == nil; round++ {
		var sending sync.WaitGroup
		for range int(usual * (1 + 0.3*math.Sin(round/45) + 0.12*math.Sin(round/13))) {
			m := order(topic, next)
			next++
			sending.Go(func() { _, _ = s.producer.Send(ctx, m) }) // a gap would only show in a chart
		}
		sending.Wait()
		<-tick
	}
}

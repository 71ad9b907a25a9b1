// Package embedded uses apogeetest as other projects do. It is apart from its parent because the
// stock Go client leaves goroutines running.
package embedded

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/apogee/apogee/apogeetest"
	"github.com/apogee/apogee/compat/internal/harness"
)

// The harness keeps results out of the test cache, which cannot see what the other module builds.
func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAModuleOutsideTheCheckout(t *testing.T) {
	harness.ApogeeOnly(t, "cannot run inside a Go test")
	t.Parallel()
	root, err := filepath.Abs("../../..")
	must(t, err)
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	must(t, err)
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata")))
	must(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))
	module := fmt.Sprintf("module example.com/shop\n\ngo 1.26.0\n\nrequire %s v0.0.0\n\nreplace %[1]s => %q\n", "github.com/apogee/apogee", root)
	must(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte(module), 0o600))
	cmd := harness.Command("go", "test", "-mod=mod", "-v", ".")
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("go test: %v\n%s", err, out)
	}
}

func TestTheStockClientThroughSkippedHours(t *testing.T) {
	harness.ApogeeOnly(t, "cannot run inside a Go test")
	t.Parallel()
	rlog.SetLogLevel("fatal")
	broker := apogeetest.Start(t)
	broker.CreateTopic("orders", 2)
	resolver := primitive.NewPassthroughResolver([]string{broker.NameServer})

	c, err := rocketmq.NewPushConsumer(consumer.WithNsResolver(resolver), consumer.WithGroupName("billing"), consumer.WithInstance(broker.NameServer+"-consumer"))
	must(t, err)
	got := make(chan string, 16)
	must(t, c.Subscribe("orders", consumer.MessageSelector{}, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		got <- string(messages[0].Body)
		return consumer.ConsumeSuccess, nil
	}))
	must(t, c.Start())
	defer func() { _ = c.Shutdown() }()
	p, err := rocketmq.NewProducer(producer.WithNsResolver(resolver), producer.WithInstanceName(broker.NameServer+"-producer"), producer.WithSendMsgTimeout(harness.Patience))
	must(t, err)
	must(t, p.Start())
	defer func() { _ = p.Shutdown() }()

	send := func(body string, level int) {
		t.Helper()
		_, err := p.SendSync(t.Context(), primitive.NewMessage("orders", []byte(body)).WithDelayTimeLevel(level))
		must(t, err)
	}
	expect := func(want string) {
		t.Helper()
		select {
		case body := <-got:
			if body != want {
				t.Fatalf("got %q, want %q", body, want)
			}
		case <-time.After(harness.Patience):
			t.Fatalf("%q has not come", want)
		}
	}
	for range 2 {
		send("in two hours", 18)
		send("now", 0)
		expect("now")
		broker.Advance(time.Hour)
		send("an hour on", 0)
		expect("an hour on")
		broker.Advance(5 * time.Hour)
		expect("in two hours")
	}
}

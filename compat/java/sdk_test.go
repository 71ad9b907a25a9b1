package java

import (
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
)

// RocketMQ 5's gRPC SDK. The Spring starter brings 5.0.7, which stands for the old versions.
var (
	sdk       = newClient("sdk", "shim/5", "src/sdk/all", "src/sdk/since52")
	sdkSpring = newClient("sdk-spring", "shim/5", "src/sdk/all", "src/sdk/spring")
)

// These scenarios mostly wait for leases to lapse.
const manyAtOnce = "-Dcompat.parallelism=24"

func withGRPC(t *testing.T) *harness.Server { return harness.Own(t, harness.Options{GRPC: true}) }

func TestSDK(t *testing.T) { sdk.run(t, withGRPC(t), untagged+" | slow", manyAtOnce) }

func TestSDKWithoutTLS(t *testing.T) {
	sdk.run(t, withGRPC(t), untagged, manyAtOnce, "-Dcompat.cleartext=true")
}

func TestSDKSpring(t *testing.T) { sdkSpring.run(t, withGRPC(t), untagged, manyAtOnce) }

func TestSDKRestart(t *testing.T) {
	harness.ApogeeOnly(t, "delivers again what was acknowledged just before a crash")
	sdk.run(t, withGRPC(t), "restarts")
}

// The clients know one node of three. Another, which leads a third of every topic, is killed.
func TestSDKFailover(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t)
	nodes := cluster.Trio()
	cluster.AwaitSettled(3, 3)
	known, victim := nodes[0], nodes[1]
	sdk.runAt(t, target{known.Namesrv(), known.Broker(), known.GRPC(), map[string]func() error{
		"kill":  func() error { victim.Kill(); return nil },
		"start": func() error { victim.Start(); cluster.AwaitSettled(3, 3); return nil },
	}}, "failover", "-Dcompat.victim="+victim.GRPC())
}

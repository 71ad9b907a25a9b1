//go:build linux

package main

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
	"syscall"

	"github.com/apogee/apogee/compat/internal/jvm"
)

// becomeWorker turns this process into a worker for a client. bench/run starts workers too, and
// reads their CPU time by process id, so Java replaces this program and is not its child.
func becomeWorker(ctx context.Context, client, nameServer, home string) error {
	if client == ours || client == stockGo {
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(400) // Java has a roomy heap too
		}
		return work(ctx, client, nameServer, os.Stdin, os.Stdout)
	}
	classpath, err := jvm.Classpath("5.5.1", "compat/clientbench")
	// The first three outrank the small heap and the quick compiler that tests get.
	cmd := jvm.Command(home, nameServer, "-Xms1g", "-Xmx1g", "-XX:TieredStopAtLevel=4", "-XX:+UseTransparentHugePages",
		"-Drocketmq.log.level=WARN", "-Drocketmq.serialize.type=ROCKETMQ", "-Dio.netty.leakDetection.level=disabled",
		"-cp", classpath, "Worker", nameServer, strconv.FormatBool(client == javaBatch))
	if err := cmp.Or(err, cmd.Err); err != nil {
		return err
	}
	return syscall.Exec(cmd.Path, cmd.Args, os.Environ())
}

func workerCommand(client, nameServer, home string) *exec.Cmd {
	return exec.Command("/proc/self/exe", "worker", client, nameServer, home)
}

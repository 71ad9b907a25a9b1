package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const javaOpts = "JAVA_OPTS=-XX:+UseSerialGC -XX:TieredStopAtLevel=1"

// rocketMQ runs Apache RocketMQ through scripts/rocketmq.
type rocketMQ struct {
	dir   string
	ports *portBlock
	opts  Options
}

func (r *rocketMQ) logFile() string {
	return filepath.Join(r.dir, "logs", "rocketmqlogs", "broker.log")
}

func (r *rocketMQ) Start() error {
	flush := "SYNC_FLUSH"
	if r.opts.AsyncFlush {
		flush = "ASYNC_FLUSH"
	}
	args := []string{
		"start", r.dir,
		"flushDiskType=" + flush,
		fmt.Sprint("autoCreateTopicEnable=", !r.opts.NoAutoCreate),
		// On a small, busy machine RocketMQ would refuse requests that had merely queued.
		"brokerFastFailureEnable=false", "osPageCacheBusyTimeOutMills=60000", "syncFlushTimeout=60000",
		// Otherwise the name server can miss a change to a topic that races another.
		"enableSingleTopicRegister=true",
		// Smaller files start and recover sooner.
		"mappedFileSizeCommitLog=67108864", "mappedFileSizeConsumeQueue=200000",
		"maxHashSlotNum=100000", "maxIndexNum=400000",
		// Apogee has these on by default.
		"enablePropertyFilter=true", "recallMessageEnable=true", "traceTopicEnable=true",
		// At the default of 30 s, each test of a check would wait that long.
		"transactionCheckInterval=2000",
	}
	if r.opts.DelayLevels != "" {
		args = append(args, "messageDelayLevel="+r.opts.DelayLevels)
	}
	return r.script(append(args, r.opts.BrokerConf...)...)
}

func (r *rocketMQ) Stop() error { return r.script("stop", r.dir, "TERM") }
func (r *rocketMQ) Kill() error { return r.script("stop", r.dir, "KILL") }

func (r *rocketMQ) script(args ...string) error {
	variables := []string{fmt.Sprint("NAMESRV_PORT=", r.ports.namesrv()), fmt.Sprint("BROKER_PORT=", r.ports.broker())}
	if r.opts.GRPC {
		variables = append(variables, fmt.Sprint("GRPC_PORT=", r.ports.grpc()))
	}
	if r.opts.JavaFlags != nil {
		variables = append(variables, javaOpts+" "+strings.Join(r.opts.JavaFlags, " "))
	}
	_, err := RocketMQScript(variables, args...)
	return err
}

func rocketMQScript() string { return filepath.Join(repoRoot(), "scripts", "rocketmq") }

// RocketMQScript runs scripts/rocketmq with these variables, and returns its standard output.
func RocketMQScript(variables []string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(rocketMQScript(), args...)
	cmd.Env = slices.Concat(os.Environ(), []string{"HEAP=768m", javaOpts}, variables)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("scripts/rocketmq %s: %w\n%s%s", args[0], err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

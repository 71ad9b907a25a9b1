package cli

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/server"
)

// configured returns what a command line and a file would start, without starting it.
func configured(t *testing.T, line, file string) (c server.Config, log string, err error) {
	t.Helper()
	keep := func(_ *cobra.Command, config server.Config) error { c = config; return nil }
	root := &cobra.Command{SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(serveCommand(keep), namesrvCommand(keep), brokerCommand(keep))
	args := strings.Fields(line)
	if file != "" {
		path := filepath.Join(t.TempDir(), "broker.conf")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, "-c", path)
	}
	var out bytes.Buffer
	root.SetArgs(args)
	root.SetErr(&out)
	err = root.Execute()
	return c, out.String(), err
}

// wantFields compares the fields that want names, as "Field=value;Field=value".
func wantFields(t *testing.T, c server.Config, want string) {
	t.Helper()
	for pair := range strings.SplitSeq(want, ";") {
		name, value, _ := strings.Cut(pair, "=")
		if got := fmt.Sprint(reflect.ValueOf(c).FieldByName(name)); got != value {
			t.Errorf("%s is %s, want %s", name, got, value)
		}
	}
}

const (
	aBroker = "broker -n 127.0.0.1:9876 "
	dledger = "listenPort=30911\nenableDLegerCommitLog=true\ndLegerGroup=g\ndLegerSelfId=n1\n"
)

func TestWhatCommandsAndFilesConfigure(t *testing.T) {
	t.Setenv("NAMESRV_ADDR", "")
	for name, tc := range map[string]struct{ line, file, want string }{
		"serve":   {"serve", "", "Role=0;Host=127.0.0.1;HTTPPort=9875;Peers=[];SlaveRead=true"},
		"namesrv": {"namesrv", "", "Role=1;Host=127.0.0.1;NamesrvPort=9876;HTTPPort=9874"},
		"broker":  {aBroker, "", "Role=2;Host=127.0.0.1;BrokerPort=10911;GRPCPort=8081;HTTPPort=9875;BrokerID=0;BrokerRole=ASYNC_MASTER;Flush=sync"},

		"namesrv's file": {"namesrv", "listenPort=9886\nbindAddress=0.0.0.0\ninsecure=true\nkvConfigPath=/kv.json", "NamesrvPort=9886;Host=0.0.0.0"},
		"name servers":   {"broker -n localhost;127.0.0.2:1,[::1]:2;localhost:9876;", "", "NameServers=[localhost:9876 127.0.0.2:1 [::1]:2];Host=127.0.0.1"},
		"every equivalent": {"broker", `brokerClusterName=c
			brokerName=b
			brokerId=010
			brokerRole=slave
			flushDiskType=sync_flush
			brokerIP1=192.0.2.1
			bindAddress=127.0.0.1
			listenPort=20911
			namesrvAddr=127.0.0.1:1; 127.0.0.1:2
			fileReservedTime=120
			slaveReadEnable=FALSE
			autoCreateTopicEnable=false
			messageDelayLevel=1s 2s
			storePathRootDir=/absent/store
			storePathCommitLog=/absent/store/commitlog
			max-disk=1GiB`,
			"Cluster=c;BrokerName=b;BrokerID=10;BrokerRole=SLAVE;Flush=sync;Advertise=192.0.2.1;Host=127.0.0.1;BrokerPort=20911;" +
				"NameServers=[127.0.0.1:1 127.0.0.1:2];Retention=120h;SlaveRead=false;AutoCreateTopics=false;DelayLevels=1s 2s;DataDir=/absent/store;MaxDisk=1GiB"},
		"a flag moves the store": {aBroker + "--data-dir new", "storePathRootDir=/old\nstorePathCommitLog=/old/commitlog", "DataDir=new"},

		"ports keep their distance": {aBroker, "listenPort=10921", "GRPCPort=8091;HTTPPort=9885"},
		"unless given":              {aBroker + "--http-port 9875", "listenPort=10921", "GRPCPort=8091;HTTPPort=9875"},
		"or out of range":           {aBroker, "listenPort=2500", "GRPCPort=0;HTTPPort=1464"},
		"any free ports":            {aBroker + "--broker-port 0", "", "GRPCPort=0;HTTPPort=0"},
		"serve's ports stay":        {"serve --broker-port 10921", "", "GRPCPort=8081;HTTPPort=9875"},

		"peers on one machine": {"serve --peers localhost:1,localhost:2 --peers localhost --slave-read=false", "",
			"Peers=[localhost:1 localhost:2 localhost];Host=127.0.0.1;SlaveRead=false"},
		"distant peers":        {"serve --peers 192.0.2.1,192.0.2.2 --insecure", "", "Host=0.0.0.0"},
		"distant name server":  {"broker -n [2001:db8::1]:9876", "insecure=true", "Host=0.0.0.0"},
		"advertised widely":    {"serve --advertise 192.0.2.1:1 --insecure", "", "Host=0.0.0.0"},
		"only the port mapped": {"serve --advertise :1", "", "Host=127.0.0.1"},
		"another loopback IP":  {aBroker, "brokerIP1=127.0.0.2", "Host=127.0.0.2"},

		"DLedger": {aBroker + "--insecure", dledger + "dLegerPeers=n0-192.0.2.1:40911;n1-192.0.2.2:40911;n2-192.0.2.3:40911",
			"Peers=[192.0.2.1:30911 192.0.2.2:30911 192.0.2.3:30911];Advertise=192.0.2.2;Host=0.0.0.0"},
		"DLedger, with a flag's port": {aBroker + "--broker-port 5000 --advertise localhost", dledger + "dLegerPeers=n0-a-b.localhost:1;n1-localhost:1",
			"Peers=[a-b.localhost:5000 localhost:5000];Advertise=localhost"},
		"DLedger on one host": {aBroker, dledger + "dLegerPeers=n0-127.0.0.1:1;n1-127.0.0.1:2\npeers=127.0.0.1:30911,127.0.0.1:30921",
			"Peers=[127.0.0.1:30911 127.0.0.1:30921]"},
		"controller": {aBroker, "enableControllerMode=true\nbrokerId=-1\nbrokerRole=SLAVE\npeers=127.0.0.1,127.0.0.2",
			"Peers=[127.0.0.1 127.0.0.2];BrokerID=0;BrokerRole=ASYNC_MASTER"},
	} {
		t.Run(name, func(t *testing.T) {
			c, _, err := configured(t, tc.line, tc.file)
			if err != nil {
				t.Fatal(err)
			}
			wantFields(t, c, tc.want)
		})
	}
}

func TestFilesInTheStyleOfRocketMQsDistribution(t *testing.T) {
	for role, id := range map[string]int{"ASYNC_MASTER": 0, "SYNC_MASTER": 0, "SLAVE": 1} {
		c, log, err := configured(t, aBroker, fmt.Sprintf("# A licence.\n\nbrokerClusterName = DefaultCluster\nbrokerName = broker-b\nbrokerId = %d\n"+
			"deleteWhen = 04\nfileReservedTime = 48\nbrokerRole = %s\nflushDiskType = ASYNC_FLUSH\nsendMessageThreadPoolNums = 16\n", id, role))
		if err != nil {
			t.Fatal(err)
		}
		wantFields(t, c, fmt.Sprintf("BrokerName=broker-b;BrokerID=%d;BrokerRole=%s;Retention=48h;Flush=async", id, role))
		if !strings.HasSuffix(log, "not needed\" keys=deleteWhen,sendMessageThreadPoolNums\n") || strings.Count(log, "\n") != 1 {
			t.Errorf("log %q, want one line with the keys that are not needed", log)
		}
	}
}

func TestWarningsAreLogged(t *testing.T) {
	_, log, err := configured(t, aBroker+"--broker-port 10921", "haListenPort=10912")
	if err != nil || !strings.Contains(log, "level=WARN") || !strings.Contains(log, "broker.conf:1: haListenPort") {
		t.Errorf("log %q, error %v", log, err)
	}
}

func TestWhereNameServersComeFrom(t *testing.T) {
	want := func(line, file, address string) {
		t.Helper()
		c, _, err := configured(t, line, file)
		if err != nil {
			t.Fatal(err)
		}
		wantFields(t, c, "NameServers=["+address+"]")
	}
	t.Setenv("NAMESRV_ADDR", "localhost:1;localhost:5")
	want("broker", "", "localhost:1 localhost:5")
	want("broker", "namesrvAddr=", "localhost:1 localhost:5")
	want("broker", "namesrvAddr=localhost:2", "localhost:2")
	t.Setenv("APOGEE_NAMESRV_ADDR", "localhost:3")
	want("broker", "namesrvAddr=localhost:2", "localhost:3")
	want("broker -n localhost:4", "namesrvAddr=localhost:2", "localhost:4")
}

func TestContradictionsAreNamed(t *testing.T) {
	t.Setenv("NAMESRV_ADDR", "")
	for _, tc := range []struct{ line, file, phrase string }{
		{"broker", "", "a broker needs a name server; give -n"},
		{"broker", "namesrvAddr=localhost:1；localhost:2", "is not host or host:port; separate addresses with"},
		{"broker -n localhost:98765", "", "no port from 1 to 65535"},
		{"namesrv --data-dir d", "", "unknown flag"},
		{aBroker, "brokerRole=SLAVE", "broker.conf:1: brokerRole is SLAVE, but the broker's id is 0"},
		{aBroker + "--broker-id 1", "", "--broker-id is 1, but the broker's role is ASYNC_MASTER"},
		{aBroker, "brokerId=-1\nbrokerRole=SYNC_MASTER", "a master's id is 0"},
		{aBroker, "brokerRole=MASTER", "it must be ASYNC_MASTER, SYNC_MASTER or SLAVE"},
		{aBroker, "listenPort=high", `listenPort is "high"; it must be a whole number`},
		{aBroker, `storePathRootDir=D:\\store`, `storePathRootDir is D:\store, a Windows path`},
		{aBroker, "brokerIP1=192.0.2.1", "192.0.2.1 is not a loopback address, so Apogee has to listen on 0.0.0.0"},
		{aBroker, "bindAddress=0.0.0.0", "bindAddress 0.0.0.0 would let anyone who can reach it read, send and delete; set APOGEE_ADMIN_PASSWORD"},
		{aBroker, "aclEnable=true", "set APOGEE_ADMIN_PASSWORD"},
		{"serve --peers localhost,localhost:9876", "", "--peers names localhost:9876 twice"},
	} {
		if _, _, err := configured(t, tc.line, tc.file); err == nil || !strings.Contains(err.Error(), tc.phrase) {
			t.Errorf("%s, %q: error %v, want %q", tc.line, tc.file, err, tc.phrase)
		}
	}
}

func TestAJavaStoreIsRefusedUntouched(t *testing.T) {
	for name, java := range map[string]bool{
		"commitlog/00000000000000000000": true, "consumequeue/T/0/0": true, "config/topics.json": true, "checkpoint": true,
		"abort": true, "dledger-n0/data/0": true, "index/20260102030405006": true, "00000000001073741824": true,
		"lock": false, "index/00000000000000000001.index": false, "config/notes": false,
	} {
		dir := filepath.Join(t.TempDir(), "store[1]")
		if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, _, err := configured(t, aBroker+"--data-dir "+dir, ""); (err != nil) != java {
			t.Errorf("broker, with %s: error %v", name, err)
		}
		status, output := runServe(t, "", "--data-dir", dir)
		if refused := status == 1 && strings.Contains(output, "docs/migration.md"); refused != java {
			t.Errorf("serve, with %s: status %d, output %q", name, status, output)
		}
		if entries, _ := fs.ReadDir(os.DirFS(dir), "."); java && len(entries) != 1 {
			t.Errorf("with %s, the directory now holds %v", name, entries)
		}
	}
}

func TestBannersShowOnlyWhatRuns(t *testing.T) {
	at := server.Addresses{Namesrv: "N", Broker: "B", GRPC: "G", HTTP: "H"}
	for line, want := range map[string]string{
		"namesrv": `Apogee is ready.
  name server  N   <- give this address to brokers and RocketMQ clients
  console      http://H   <- also /healthz and /metrics
`,
		aBroker: `Apogee is ready.
  name servers 127.0.0.1:9876   <- give these to RocketMQ clients
  broker       B (broker-a, ASYNC_MASTER, id 0)
  gRPC         G   <- give this address to RocketMQ 5's SDKs
  console      http://H   <- also /healthz and /metrics
  data         ./apogee-data (flush sync)
`,
		"serve --peers 127.0.0.1,127.0.0.2": `Apogee has started. /healthz answers 200 once clients can be served.
  name server  N   <- give this address to RocketMQ clients
  broker       B
  peers        127.0.0.1,127.0.0.2
  gRPC         G   <- give this address to RocketMQ 5's SDKs
  console      http://H   <- also /healthz and /metrics
  data         ./apogee-data (flush sync)
`,
	} {
		c, _, err := configured(t, line, "")
		if got := banner(c, at); err != nil || got != want {
			t.Errorf("%s: error %v, banner\n%s", line, err, got)
		}
	}
}

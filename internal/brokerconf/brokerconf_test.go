package brokerconf

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/address"
	"github.com/apogee/apogee/internal/server"
)

var someFlags = []string{"data-dir", "flush", "advertise", "peers"}

func complete(text string, c *server.Config) (Report, error) {
	f, err := parse("f", text, c.Role, someFlags)
	if err != nil {
		return Report{}, err
	}
	return f.Complete(c)
}

func aBroker() *server.Config {
	c := server.DefaultConfig()
	c.Role = server.Broker
	return &c
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"clean":            "storePathRootDir=数据\nflushDiskType=ASYNC_FLUSH\n",
		"BOM and CRLF":     "\ufeffstorePathRootDir=数据\r\nflushDiskType=ASYNC_FLUSH\r\n",
		"CR":               "storePathRootDir=数据\rflushDiskType=ASYNC_FLUSH",
		"spaces":           "\n \n  storePathRootDir = 数据\u00a0 \n\tflushDiskType : ASYNC_FLUSH\t\n",
		"case":             "STOREPATHROOTDIR=数据\nflushdisktype=async_Flush",
		"comments in GBK":  "#\xc5\xe4\xd6\xc3 C:\\\nstorePathRootDir=数据\n! x\nflushDiskType=ASYNC_FLUSH\ndeleteWhen=04 # at night",
		"escapes":          "storePathRootDir=\\u6570\\u636e\nflushDiskType=ASYNC_\\\n  FLUSH",
		"repeats agree":    "storePathRootDir=数据\nflushDiskType=ASYNC_FLUSH\nflush=async\ndata-dir='数据'",
		"needless repeats": "storePathRootDir=数据\nflushDiskType=ASYNC_FLUSH\ndeleteWhen=04\ndeleteWhen=05",
	} {
		path := filepath.Join(t.TempDir(), "broker.conf")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		f, err := Read(path, server.Broker, someFlags)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		var got []string
		for _, s := range f.Settings {
			got = append(got, s.Flag+"="+s.Value)
		}
		if !slices.Equal(got, []string{"data-dir=数据", "flush=async"}) || len(f.others) > 1 {
			t.Errorf("%s: settings %q, others %v", name, got, f.others)
		}
	}
}

const dledgerFile = "enableDLegerCommitLog=true\ndLegerSelfId=n0\ndLegerPeers="

var mistakes = map[string]string{
	"\nbrokerNmae=a":                        `f:2: there is no setting "brokerNmae"; did you mean brokerName?`,
	"aclEnabled=true":                       "did you mean aclEnable?",
	"zzzzzzzz=1":                            "--help lists the settings",
	"=1":                                    "write key = value",
	"brokerId=0\n\nbrokerId=1":              "f:1: brokerId and brokerId on line 3 are the same setting",
	"flush=sync\nflushDiskType=ASYNC_FLUSH": "are the same setting",
	"aclEnable=false\naclEnable=true":       "are the same setting",
	`storePathRootDir=D:\rocketmq\store`:    `f:1 has a single backslash`,
	"rocketmqHome=/mq\\\naclEnable=true":    "f:1 ends in a backslash",
	"storePathRootDir=${user.home}/store":   "nothing is expanded",
	"storePathRootDir=/\xca\xfd":            "not in UTF-8",
	"aclEnable=true # on":                   "put a comment on its own line",
	"aclEnable=yes":                         "it must be true or false",
	"enableControllerMode=1":                "it must be true or false",
	"maxMessageSize=4M":                     "it must be a whole number",
	"flushDiskType=SYNC":                    "SYNC_FLUSH or ASYNC_FLUSH",
	"fileReservedTime=2d":                   "a whole number of hours",

	"enableControllerMode=true":                   "add peers=host:listenPort",
	"enableDLegerCommitLog=true":                  "there is no dLegerPeers",
	dledgerFile + "n0-127.0.0.1:1;n1-localhost:2": "add peers=host:listenPort",
	dledgerFile + "n1-127.0.0.1:1;n2-127.0.0.2:1": "set dLegerSelfId to this broker's, one of n1, n2",
	dledgerFile + "n0-127.0.0.1:1;n0-127.0.0.2:1": "the id n0 is there twice",
	dledgerFile + "127.0.0.1:1":                   "is not an id and an address",
	dledgerFile:                                   "names no broker",

	"aclEnable=true\nuseTLS=true": "f:2: useTLS", // every refusal is told at once
}

func TestMistakesAreNamed(t *testing.T) {
	for text, phrase := range mistakes {
		if _, err := complete(text, aBroker()); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q: error %v, want %q", text, err, phrase)
		}
	}
}

func TestABrokersKeyInAnotherCommandsFile(t *testing.T) {
	_, err := parse("f", "brokerIP1=127.0.0.1", server.Serve, someFlags)
	if err == nil || !strings.HasSuffix(err.Error(), "a key for `apogee broker`, and here it is called advertise") {
		t.Errorf("serve: %v", err)
	}
	_, err = parse("f", "brokerIP1=127.0.0.1", server.NameServer, nil)
	if err == nil || !strings.HasSuffix(err.Error(), "a key for `apogee broker`") {
		t.Errorf("namesrv: %v", err)
	}
}

func levelOf(text string, c *server.Config) int {
	report, err := complete(text, c)
	switch {
	case err != nil:
		return refused
	case len(report.Warnings) == 1 && len(report.NotNeeded) == 0:
		return warned
	case len(report.Warnings) == 0 && len(report.NotNeeded) == 1:
		return harmless
	}
	return -1
}

func TestAKeyIsJudgedByItsValue(t *testing.T) {
	for want, lines := range map[int]string{
		harmless: `deleteWhen=04 mapedFileSizeCommitLog=1 filterServerNums=1 storePathIndex=/i aclEnable=False brokerPermission=6
			autoCreateSubscriptionGroup=true maxMessageSize=4194304 haListenPort=10912 tls.server.mode=disabled tls.server.mode=permissive transactionTimeOut=6000
			defaultTopicQueueNums=4 messageStorePlugIn= storePathCommitLog=apogee-data/commitlog enableDLegerCommitLog=false`,
		warned: `maxMessageSize=65536 haListenPort=10913 tls.server.trustCertPath=ca transactionTimeOut=1000 transactionCheckMax=5
			defaultTopicQueueNums=1 brokerIP2=192.0.2.1 dLegerPeers=n0-localhost:1 metricsExporterType=PROM`,
		refused: `aclEnable=TRUE authenticationEnabled=true authorizationEnabled=true tls.server.mode=enforce tlsEnable=true
			tls.server.need.client.auth=require tls.server.need.client.auth=optional tls.server.authClient=true tls.config.file=tls.properties
			brokerPermission=4 brokerPermission=2 autoCreateSubscriptionGroup=false rejectTransactionMessage=true maxMessageSize=4194305
			transactionTimeOut=60000 enableLmq=true defaultMessageRequestMode=POP storePathCommitLog=apogee-data2/commitlog
			storePathCommitLog=apogee-data/a,/disk2/b`,
	} {
		for line := range strings.FieldsSeq(lines) {
			if _, err := parse("f", line, server.Broker, nil); err != nil {
				t.Error(err)
			} else if got := levelOf(line, aBroker()); got != want {
				t.Errorf("%s: level %d, want %d", line, got, want)
			}
		}
	}
}

func TestAFileThatSetsNothingGetsAWarning(t *testing.T) {
	if got := levelOf("# only a comment\n", aBroker()); got != warned {
		t.Errorf("level %d", got)
	}
}

func TestCopiesAskedForAgainstCopiesAwaited(t *testing.T) {
	for _, tc := range []struct {
		role               string
		peers, asked, want int
	}{
		{server.AsyncMaster, 0, 1, harmless}, {server.AsyncMaster, 0, 2, warned},
		{server.SyncMaster, 0, 1, warned}, {server.SyncMaster, 0, 2, harmless}, {server.SyncMaster, 0, 3, refused},
		{server.Slave, 0, 2, harmless},
		{server.AsyncMaster, 3, 2, harmless}, {server.AsyncMaster, 3, 3, refused}, {server.AsyncMaster, 5, 3, harmless},
	} {
		c := aBroker()
		c.BrokerRole, c.Peers = tc.role, make([]string, tc.peers)
		if got := levelOf(fmt.Sprint("inSyncReplicas=", tc.asked), c); got != tc.want {
			t.Errorf("%+v: level %d", tc, got)
		}
	}
}

// A misspelt name in a table would guard, or translate, a key that no file has.
func TestTablesNameRealKeys(t *testing.T) {
	broker, namesrv := vocabularyOf(server.Broker, nil), vocabularyOf(server.NameServer, nil)
	for key := range rules {
		if broker[key].name == "" && namesrv[key].name == "" {
			t.Errorf("a rule is for %s, which is no key", key)
		}
	}
	names := slices.Clone(voterKeys)
	for name := range brokerEquivalents {
		names = append(names, name)
	}
	for _, name := range names {
		if !slices.Contains(strings.Fields(brokerKeys+" "+tlsKeys), name) {
			t.Errorf("%s is no key of a broker", name)
		}
	}
}

func FuzzFile(f *testing.F) {
	for text := range mistakes {
		f.Add(text)
	}
	f.Add(dledgerFile + "n0-[::1]:1;n1-a-b.localhost:2\nbrokerName=\\u6570\\\n x")
	f.Fuzz(func(t *testing.T, text string) {
		c := aBroker()
		if _, err := complete(text, c); err != nil {
			if !strings.HasPrefix(err.Error(), "f:") {
				t.Errorf("the error names no line: %v", err)
			}
			return
		}
		if again, err := address.List(strings.Join(c.Peers, ",")); err != nil || !slices.Equal(again, c.Peers) {
			t.Errorf("peers %q read back as %q, %v", c.Peers, again, err)
		}
		if _, err := complete(text+"\n\naclEnable=true", aBroker()); err == nil {
			t.Error("the file hides a key that follows it")
		}
	})
}

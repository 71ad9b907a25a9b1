package cli

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// runServe starts a server and stops it at once.
func runServe(t *testing.T, config string, args ...string) (status int, output string) {
	t.Chdir(t.TempDir())
	args = append([]string{"serve", "--namesrv-port=0", "--broker-port=0", "--grpc-port=0", "--http-port=0"}, args...)
	if config != "" {
		if err := os.WriteFile("apogee.conf", []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, "-c", "apogee.conf")
	}
	ctx, stop := context.WithCancel(t.Context())
	stop()
	var out bytes.Buffer
	return Run(ctx, args, &out, &out), out.String()
}

func TestServeSaysWhereToConnectAndExitsCleanly(t *testing.T) {
	status, output := runServe(t, "")
	if status != 0 || !strings.Contains(output, "name server  127.0.0.1:") {
		t.Fatalf("status %d, output %q", status, output)
	}
	if _, err := os.Stat(filepath.Join("apogee-data", "log")); err != nil {
		t.Error(err)
	}
}

func TestAFlagBeatsAVariableWhichBeatsTheFile(t *testing.T) {
	t.Setenv("APOGEE_DATA_DIR", "from-variable")
	if _, output := runServe(t, "data-dir=from-file\nflush=async"); !strings.Contains(output, "from-variable (flush async)") {
		t.Error(output)
	}
	if _, output := runServe(t, "data-dir=from-file", "--data-dir=from-flag"); !strings.Contains(output, "from-flag (flush sync)") {
		t.Error(output)
	}
}

func TestConfigFilesAsPeopleSaveThem(t *testing.T) {
	for name, config := range map[string]string{
		"clean":            "data-dir=数据\nflush=async\n",
		"BOM and CRLF":     "\ufeffdata-dir=数据\r\nflush=async\r\n",
		"spaces, comments": "# 配置\n\n  data-dir = 数据  \n\tflush : async\t\n",
		"other spellings":  "DataDir=数据\nFLUSH=async\nauto_create_topics=tRUE",
		"quotes":           "data-dir = \"数据\"\nflush = 'async'",
	} {
		if status, output := runServe(t, config); status != 0 || !strings.Contains(output, " 数据 (flush async)") {
			t.Errorf("%s: status %d, output %q", name, status, output)
		}
	}
}

func TestMistakesInSettingsAreNamed(t *testing.T) {
	for config, phrase := range map[string]string{
		"flsh=async":              `no setting "flsh"; did you mean flush?`,
		"auto-create-topics=nope": `auto-create-topics is "nope"; it must be true or false`,
		"data-dir=d # the disk":   "put a comment on its own line",
		"dataDir=a\ndata-dir=b":   "are the same setting",
	} {
		status, output := runServe(t, config)
		if status != 1 || !strings.Contains(output, phrase) || strings.Count(output, "\n") != 1 {
			t.Errorf("%q: status %d, output %q; want one line with %q", config, status, output, phrase)
		}
	}
}

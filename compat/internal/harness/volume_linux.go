package harness

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"
)

// Volume mounts a tmpfs of this many MiB until the test ends, and returns its path. The mount is
// in a namespace of its own, which a small process holds open, so it cannot outlive the test even
// if that is killed. The path leads through that process's root.
func Volume(t *testing.T, mebibytes int) string {
	t.Helper()
	dir, flags := t.TempDir(), "-rm"
	if os.Geteuid() == 0 {
		flags = "-m"
	}
	var complaint strings.Builder
	holder := Command("unshare", flags, "sh", "-c", `mount -t tmpfs -o size="$1"m tmpfs "$2" && echo mounted && exec cat`, "sh", fmt.Sprint(mebibytes), dir)
	holder.Stderr = &complaint
	input, err := holder.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := holder.StdoutPipe()
	if err == nil {
		err = holder.Start()
	}
	if err == nil {
		if _, err = bufio.NewReader(output).ReadString('\n'); err != nil {
			err = holder.Wait()
		}
	}
	if err != nil {
		t.Fatalf("cannot mount a tmpfs: %v: %s; run as root with CAP_SYS_ADMIN, or allow user namespaces", err, &complaint)
	}
	t.Cleanup(func() {
		_ = input.Close()
		if err := holder.Wait(); err != nil {
			t.Errorf("unmounting: %v", err)
		}
	})
	return fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, dir)
}

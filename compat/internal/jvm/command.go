package jvm

import (
	"os/exec"

	"github.com/apogee/apogee/compat/internal/harness"
)

// Command returns a small JVM whose clients keep their files under home and use these name servers.
func Command(home, namesrv string, args ...string) *exec.Cmd {
	cmd := harness.Command("java", append([]string{
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8",
		"--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
		// Clients keep their logs and broadcast offsets under the home directory.
		"-Duser.home=" + home, "-Djava.io.tmpdir=" + home,
		// A client that is given no name server looks for one on the internet.
		"-Drocketmq.namesrv.addr=" + namesrv,
	}, args...)...)
	cmd.Dir = home
	return cmd
}

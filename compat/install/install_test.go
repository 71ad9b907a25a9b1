//go:build linux

package install

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/apogee/apogee/compat/internal/harness"
)

const tag = "v0.9.7"

// Both binaries run with their sources gone, in an empty directory and with next to no environment.
func TestFromACloneAndItsArchive(t *testing.T) {
	harness.ApogeeOnly(t, "is installed in other ways")
	t.Parallel()
	dir := t.TempDir()
	origin, clone, bin := filepath.Join(dir, "origin.git"), filepath.Join(dir, "clone"), filepath.Join(dir, "bin")
	commit := publish(t, origin)
	run(t, dir, "git", "clone", "--quiet", "file://"+origin, clone)
	// Without cgo, the libraries are in the build cache from the harness's own build. Apogee's packages are
	// not, being in a new directory, and compile sooner unoptimised. -buildvcs is Go's default, whatever GOFLAGS says.
	run(t, clone, "env", "GOBIN="+bin, "CGO_ENABLED=0",
		"go", "install", "-buildvcs=auto", "-gcflags=./...=-N -l -dwarf=false", "-ldflags=-w", "./cmd/apogee")
	archive := pack(t, clone, bin)
	must(t, os.RemoveAll(clone))

	want := fmt.Sprintf("apogee %s (commit %s, %s, linux/%s)", tag, commit, runtime.Version(), runtime.GOARCH)
	if got := run(t, dir, filepath.Join(bin, "apogee"), "version"); got != want {
		t.Errorf("apogee version printed %q, want %q", got, want)
	}
	t.Run("clone", func(t *testing.T) { serve(t, bin) })
	t.Run("archive", func(t *testing.T) {
		unpacked := t.TempDir()
		// scripts/check-release gives the one that GoReleaser has built.
		run(t, unpacked, "tar", "-xzf", cmp.Or(os.Getenv("COMPAT_ARCHIVE"), archive))
		for _, name := range []string{"LICENSE", "THIRD-PARTY-NOTICES", "deploy/systemd/apogee.service", "deploy/systemd/apogee.env"} {
			if info, err := os.Stat(filepath.Join(unpacked, name)); err != nil || info.Size() == 0 {
				t.Errorf("the archive lacks %s: %v", name, err)
			}
		}
		serve(t, unpacked)
	})
}

func serve(t *testing.T, bin string) {
	t.Helper()
	deploy(t, newSite(t), "", node{
		command: []string{filepath.Join(bin, "apogee"), "serve"},
		env:     []string{"APOGEE_HOST=127.0.0.1", "APOGEE_DATA_DIR=./apogee-data"}, // the defaults, named so that they move
		volume:  "./apogee-data",
	})
}

// publish makes a repository with one tagged commit of the files as they are, so that a change
// is tested before it is committed. What git ignores is left out.
func publish(t *testing.T, origin string) (commit string) {
	t.Helper()
	run(t, root, "git", "init", "--quiet", "--bare", origin)
	git := func(args ...string) string {
		return run(t, root, append([]string{
			"env", "GIT_CONFIG_GLOBAL=/dev/null", "git", "--git-dir", origin, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@localhost",
		}, args...)...)
	}
	git("add", ".")
	git("commit", "--quiet", "--message", "Release")
	git("tag", tag)
	return git("rev-parse", "HEAD")
}

// pack stands in for GoReleaser, which is too heavy for every run: it has that config's hooks and files.
func pack(t *testing.T, clone, bin string) (archive string) {
	t.Helper()
	var config struct {
		Before   struct{ Hooks []string }
		Archives []struct{ Files []struct{ Src, Dst string } }
	}
	must(t, yaml.Unmarshal([]byte(read(t, ".goreleaser.yaml")), &config))
	for _, hook := range config.Before.Hooks {
		run(t, clone, "sh", "-c", hook)
	}
	staged := t.TempDir()
	run(t, clone, "cp", filepath.Join(bin, "apogee"), staged)
	for _, file := range config.Archives[0].Files {
		run(t, clone, "install", "-D", file.Src, filepath.Join(staged, cmp.Or(file.Dst, file.Src)))
	}
	archive = filepath.Join(t.TempDir(), "apogee.tar.gz")
	run(t, staged, "tar", "-I", "gzip -1", "-cf", archive, ".")
	return archive
}

func run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := harness.Command(command[0], command[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

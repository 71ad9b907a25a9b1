package sdksuite

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A Tool is a language's interpreter and installer.
type Tool struct {
	Needs string // what to install if it fails
}

// Run returns what a command prints on its standard output. It runs in dir, unless that is empty.
func (tool Tool) Run(dir, name string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s (these tests need %s): %w\n%s%s", name, tool.Needs, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// Install returns a directory in the user's cache for this interpreter and these files of pins. If
// there is none, fill makes it from copies of the files. It appears whole or not at all.
func Install(kind, interpreter string, pins []string, fill func(dir string) error) (string, error) {
	digest, contents := sha256.New(), map[string][]byte{}
	digest.Write([]byte(interpreter))
	for _, file := range pins {
		content, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		digest.Write(content)
		contents[filepath.Base(file)] = content
	}
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	root = filepath.Join(root, "apogee", "compat")
	dir := filepath.Join(root, fmt.Sprintf("%s-%.8x", kind, digest.Sum(nil)))
	if exists(dir) {
		return dir, nil
	} else if err := os.MkdirAll(root, 0o750); err != nil {
		return "", err
	}
	staging, err := os.MkdirTemp(root, "staging-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(staging) }()
	for file, content := range contents {
		if err := os.WriteFile(filepath.Join(staging, file), content, 0o600); err != nil {
			return "", err
		}
	}
	if err := fill(staging); err != nil {
		return "", err
	} else if err := os.Rename(staging, dir); err != nil && !exists(dir) {
		return "", err
	}
	return dir, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Package jvm fetches the stock Java clients, and compiles and runs programs that use them.
package jvm

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
)

// Classpath compiles the Java files in some directories against a profile of java/pom.xml, and
// returns where the classes and the jars are. Both are kept in the user's cache directory.
func Classpath(profile string, sourceDirs ...string) (string, error) {
	lib, err := fetch(profile)
	if err != nil {
		return "", err
	}
	jars := filepath.Join(lib, "*")
	classes, err := compile(jars, sourceDirs)
	return classes + string(os.PathListSeparator) + jars, err
}

// Maven's local repository is not safe for concurrent downloads.
var mavenMu sync.Mutex

func fetch(profile string) (string, error) {
	_, self, _, _ := runtime.Caller(0)
	pom := filepath.Join(filepath.Dir(self), "..", "..", "java", "pom.xml")
	return cached("jars", profile, []string{pom}, func(dir string) *exec.Cmd {
		return exec.Command("mvn", "-B", "-q", "-f", pom, "-P", profile, "dependency:copy-dependencies", "-DoutputDirectory="+dir)
	}, &mavenMu)
}

var javacMu sync.Mutex

func compile(jars string, sourceDirs []string) (string, error) {
	var sources []string
	for _, dir := range sourceDirs {
		files, err := filepath.Glob(filepath.Join(dir, "*.java"))
		if err != nil {
			return "", err
		}
		sources = append(sources, files...)
	}
	return cached("classes", jars, sources, func(dir string) *exec.Cmd {
		flags := []string{"-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "--release", "17", "-encoding", "UTF-8", "-proc:none", "-cp", jars, "-d", dir}
		return exec.Command("javac", append(flags, sources...)...)
	}, &javacMu)
}

// cached returns the directory that command filled for this key and these input files,
// running it under mu if there is none. The directory appears whole or not at all.
func cached(kind, key string, inputs []string, command func(dir string) *exec.Cmd, mu *sync.Mutex) (string, error) {
	digest := sha256.New()
	digest.Write([]byte(key))
	for _, input := range inputs {
		content, err := os.ReadFile(input)
		if err != nil {
			return "", err
		}
		digest.Write(content)
	}
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	root = filepath.Join(root, "apogee", "compat")
	dir := filepath.Join(root, fmt.Sprintf("%s-%.8x", kind, digest.Sum(nil)))
	if exists(dir) {
		return dir, nil
	}

	mu.Lock()
	defer mu.Unlock()
	if err := os.MkdirAll(root, 0o750); err != nil {
		return "", err
	}
	staging, err := os.MkdirTemp(root, "staging-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(staging) }()
	cmd := command(staging)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s (these tests need JDK 17 or later and Maven): %w\n%s", cmd.Args[0], err, out)
	}
	if err := os.Rename(staging, dir); err != nil && !exists(dir) {
		return "", err
	}
	return dir, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Package proc reads figures from Linux's /proc. What cannot be read is empty or zero.
package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Field returns the value in a file's first "name: value" line.
func Field(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if label, value, _ := strings.Cut(line, ":"); strings.TrimSpace(label) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// Bytes returns a field that is given in kB.
func Bytes(path, name string) float64 {
	kibibytes, _ := strconv.ParseFloat(strings.TrimSuffix(Field(path, name), " kB"), 64)
	return kibibytes * 1024
}

// AnonymousBytes is a process's memory without mapped files, which the kernel can take back.
func AnonymousBytes(pid int) float64 { return Bytes(fmt.Sprintf("/proc/%d/status", pid), "RssAnon") }

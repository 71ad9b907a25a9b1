// Package version says which build of Apogee this is. It goes by what the go command records in
// every binary, so a release, a container and a go install agree with no linker flags.
package version

import (
	"cmp"
	"regexp"
	"runtime"
	"runtime/debug"
)

// A Build describes a binary.
type Build struct {
	// Version is the commit's tag, or else a pseudo-version. It ends in +dirty if the checkout had
	// changes, and is (devel) for go run and for sources outside git.
	Version string `json:"version"`
	// Commit is "unknown" outside git, and for a tag that came through a module proxy.
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Current describes the running binary.
func Current() Build {
	info, _ := debug.ReadBuildInfo()
	return describe(cmp.Or(info, &debug.BuildInfo{}))
}

// String returns the running binary's [Build.Version].
func String() string { return Current().Version }

var pseudoVersion = regexp.MustCompile(`[-.]\d{14}-([0-9a-f]{12})$`)

func describe(info *debug.BuildInfo) Build {
	b := Build{
		Version: cmp.Or(info.Main.Version, "(devel)"), Commit: "unknown",
		Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
	if match := pseudoVersion.FindStringSubmatch(b.Version); match != nil {
		b.Commit = match[1]
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			b.Commit = setting.Value
		}
	}
	return b
}

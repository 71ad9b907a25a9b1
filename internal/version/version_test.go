package version

import (
	"runtime/debug"
	"testing"
)

// compat/install checks a real binary, built from a tag.
func TestEachWayOfBuilding(t *testing.T) {
	const commit = "0123456789abcdef0123456789abcdef01234567"
	for name, tc := range map[string]struct{ recorded, revision, version, commit string }{
		"a tag in a clone":         {"v1.2.0", commit, "v1.2.0", commit},
		"a changed clone":          {"v1.2.0+dirty", commit, "v1.2.0+dirty", commit},
		"no tag in a clone":        {"v0.0.0-20270102030405-0123456789ab", commit, "v0.0.0-20270102030405-0123456789ab", commit},
		"a commit through a proxy": {"v1.2.1-0.20270102030405-0123456789ab", "", "v1.2.1-0.20270102030405-0123456789ab", commit[:12]},
		"a tag through a proxy":    {"v1.2.0", "", "v1.2.0", "unknown"},
		"nothing recorded":         {"", "", "(devel)", "unknown"},
	} {
		info := &debug.BuildInfo{Main: debug.Module{Version: tc.recorded}}
		if tc.revision != "" {
			info.Settings = []debug.BuildSetting{{Key: "vcs", Value: "git"}, {Key: "vcs.revision", Value: tc.revision}}
		}
		if got := describe(info); got.Version != tc.version || got.Commit != tc.commit {
			t.Errorf("%s: got %+v, want version %s and commit %s", name, got, tc.version, tc.commit)
		}
	}
}

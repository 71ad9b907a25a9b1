// Package version says which build of Apogee this is.
package version

import "runtime/debug"

// String returns the release, or the commit that Go has recorded in the binary.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

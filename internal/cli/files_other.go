//go:build !unix

package cli

func openFileLimit() int64 { return 0 }

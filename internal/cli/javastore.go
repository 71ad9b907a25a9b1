package cli

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// javaStorePatterns match what RocketMQ keeps in its store and Apogee does not. Both have a lock
// and an index, but RocketMQ names its index files by their time, and its log files by their offset.
var javaStorePatterns = []string{
	"commitlog", "consumequeue", "consumequeue_rocksdb", "batchconsumequeue", "dledger-*",
	"checkpoint", "abort", "timerlog", "timerwheel", "epochFileCheckpoint", "brokerIdentity", "rocksdbstore",
	"config/topics*", "config/consumerOffset*", "config/subscriptionGroup*", "config/delayOffset.json*",
	"index/" + strings.Repeat("[0-9]", 17), strings.Repeat("[0-9]", 20),
}

// refuseJavaStore only reads. Starting among those files would show clients an empty broker under
// the name of one that holds their messages.
func refuseJavaStore(dir string) error {
	for _, pattern := range javaStorePatterns {
		// A directory that cannot be read has no matches, and the store says what is wrong with it.
		if found, _ := fs.Glob(os.DirFS(dir), pattern); len(found) > 0 {
			return fmt.Errorf("%s holds Java RocketMQ's files (%s), which Apogee cannot read and has left untouched; "+
				"give --data-dir or storePathRootDir a new directory, and see docs/migration.md for how to move over", dir, filepath.FromSlash(found[0]))
		}
	}
	return nil
}

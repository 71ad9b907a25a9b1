package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestWrongArgumentsSayWhatIsWanted(t *testing.T) {
	for line, want := range map[string]string{
		"cluster stats":    `apogee cluster has no command "stats"; did you mean status?`,
		"topic destroy":    `apogee topic has no command "destroy"; see apogee topic --help`,
		"cluster transfer": "name one node; see apogee cluster transfer --help",
		"topic expand a b": "name one topic; see apogee topic expand --help",
	} {
		root := &cobra.Command{Use: "apogee", SilenceErrors: true}
		root.AddCommand(clusterCommand(), topicCommand())
		root.SetOut(io.Discard)
		root.SetArgs(strings.Fields(line))
		if err := root.Execute(); err == nil || err.Error() != want {
			t.Errorf("%s: got %v, want %s", line, err, want)
		}
	}
}

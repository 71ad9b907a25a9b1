package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/datadir"
	"github.com/apogee/apogee/internal/server"
)

const progressInterval = 2 * time.Second

func checkCommand() *cobra.Command {
	var repair, asJSON bool
	command := &cobra.Command{
		Use:   "check",
		Short: "Verify a stopped broker's data directory, or repair it",
		Long: `Verify every file of a data directory, and exit with status 1 if any is damaged.

With --repair, save all that can be saved and list what was lost. The damaged files are kept,
in a directory named damaged-N within the data directory.`,
		Example: `  apogee check --data-dir /var/lib/apogee
  apogee check --data-dir /var/lib/apogee --repair`,
		Args: cobra.NoArgs,
	}
	dataDir := dataDirFlag(command)
	command.Flags().BoolVar(&repair, "repair", false, "make a damaged directory sound, giving up what cannot be read")
	command.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		run := datadir.Check
		if repair {
			run = datadir.Repair
		}
		var failures []error
		for _, dir := range dataDir().Groups() {
			report, err := run(command.Context(), dir)
			if err != nil {
				return err
			}
			if out := command.OutOrStdout(); asJSON {
				failures = append(failures, printJSON(out, struct {
					Dir string `json:"dir"` // a node with several groups has a report for each
					*datadir.Report
				}{dir.Path, report}))
			} else {
				printReport(out, dir.Path, report)
			}
			if damaged := len(report.Damage) > 0 && !report.Repaired; damaged && report.Shared {
				failures = append(failures, fmt.Errorf("%s is damaged. If its group has a leader, delete its log, index, state and identity, "+
					"and start the node, which copies them afresh; --repair would make it a broker of its own", dir.Path))
			} else if damaged {
				failures = append(failures, fmt.Errorf("%s is damaged; restore a backup, or save all that can be saved with: apogee check --data-dir %[1]s --repair", dir.Path))
			}
		}
		return errors.Join(failures...)
	}
	return command
}

// dataDirFlag adds --data-dir, and returns a function that gives the directory once flags are parsed.
// It is the only flag with a variable: none should be able to turn a check into a repair.
func dataDirFlag(command *cobra.Command) func() datadir.Dir {
	path := command.Flags().String("data-dir", cmp.Or(os.Getenv("APOGEE_DATA_DIR"), server.DefaultConfig().DataDir), "the broker's data directory; also APOGEE_DATA_DIR")
	return func() datadir.Dir {
		last := time.Now()
		return datadir.Dir{FS: vfs.Default, Path: *path, Progress: func(step string, done, files int) {
			if time.Since(last) >= progressInterval {
				fmt.Fprintf(command.ErrOrStderr(), "%s: %d of %d files\n", step, done, files)
				last = time.Now()
			}
		}}
	}
}

func printReport(out io.Writer, dir string, r *datadir.Report) {
	for _, d := range r.Damage {
		if d.Derived {
			d.Reason += " (derived data, so nothing is lost)"
		}
		fmt.Fprintf(out, "damaged: %s at byte %d: %s\n", d.File, d.Offset, d.Reason)
	}
	if d := r.TornTail; d != nil {
		fmt.Fprintf(out, "note: %s at byte %d: %s, which the next start erases\n", d.File, d.Offset, d.Reason)
	}
	for _, span := range r.LostRecords {
		fmt.Fprintf(out, "lost: log %s\n", offsets(span))
	}
	for _, loss := range r.LostMessages {
		if loss.Offsets != nil {
			fmt.Fprintf(out, "lost: topic %s, queue %d, %s\n", loss.Topic, loss.Queue, offsets(*loss.Offsets))
		} else {
			fmt.Fprintf(out, "lost: topic %s, the message of a pending %s, log offset %d\n", loss.Topic, loss.Kind, loss.LogOffset)
		}
	}
	if r.LostRows {
		fmt.Fprintln(out, "lost: perhaps changes to topics, groups, offsets, timers and transactions; some messages may be delivered again")
	}
	for _, name := range r.Adopted {
		fmt.Fprintf(out, "adopted: messages whose topic is lost are in the topic %s\n", name)
	}
	if r.Originals != "" {
		fmt.Fprintf(out, "The originals and this report are in %s.\n", r.Originals)
	}
	if r.Repaired {
		fmt.Fprintf(out, "%s is repaired, with %s.\n", dir, counted(r.Messages, "message"))
	} else if len(r.Damage) == 0 {
		fmt.Fprintf(out, "%s is sound: %s in %s.\n", dir, counted(r.Messages, "message"), counted(r.Files, "file"))
	}
}

func offsets(s datadir.Span) string {
	switch s.Last {
	case s.First:
		return fmt.Sprintf("offset %d", s.First)
	case -1:
		return fmt.Sprintf("offsets from %d on, if there were any", s.First)
	}
	return fmt.Sprintf("offsets %d to %d", s.First, s.Last)
}

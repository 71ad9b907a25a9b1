package cli

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/datadir"
)

func backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup",
		Short: "Copy a data directory, while its broker runs or not",
		Long: `Copy a data directory to a new one, and verify the copy. It has everything that was
acknowledged before the backup began. To restore it, give it to serve as --data-dir.`,
		Example: `  apogee backup --data-dir /var/lib/apogee --to /mnt/backups/monday`,
		Args:    cobra.NoArgs,
	}
	dataDir := dataDirFlag(command)
	dest := command.Flags().String("to", "", "a new or empty directory for the copy")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *dest == "" {
			return errors.New("--to is missing; name a new or empty directory for the copy")
		}
		root, failures := dataDir(), []error(nil)
		for _, dir := range root.Groups() {
			within, _ := filepath.Rel(root.Path, dir.Path) // it was made by joining
			to := filepath.Join(*dest, within)
			report, err := datadir.Backup(command.Context(), dir, to)
			if err != nil {
				return err
			}
			if printReport(command.OutOrStdout(), to, report); len(report.Damage) > 0 {
				failures = append(failures, fmt.Errorf("the copy is complete but damaged, and so most likely is %s; "+
					"check that, and mend the copy with: apogee check --data-dir %s --repair", dir.Path, to))
			}
		}
		return errors.Join(failures...)
	}
	return command
}

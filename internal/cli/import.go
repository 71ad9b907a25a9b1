package cli

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/operate"
)

// imported is what became of an account.
type imported struct {
	auth.User
	Outcome string `json:"outcome"`
}

func importCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "import FILE", Short: "Create the accounts of RocketMQ's plain_acl.yml as users", Args: oneArgument("file"),
		Long: `Create the accounts of RocketMQ's plain_acl.yml as users, with their secret keys and permissions.

The whole file is checked first. A user that exists is left as it is, so the command can be repeated.`,
		Example: "  apogee user import conf/plain_acl.yml --dry-run",
	}
	dryRun := command.Flags().Bool("dry-run", false, "show what would be created, and change nothing")
	return apiCommand(command, func(s *session, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		accounts, notes, err := readPlainACL(file)
		if err != nil {
			return fmt.Errorf("%s: %w; nothing was changed", args[0], err)
		}
		existing, err := call[operate.Users](s, get(nil, "users"))
		if err != nil {
			return err
		}
		for _, note := range notes {
			fmt.Fprintln(s.ErrOrStderr(), note)
		}
		results, late := []imported{}, operate.Reach{}
		for _, a := range accounts {
			result := imported{a.User, "created"}
			if at := slices.IndexFunc(existing.Users, func(u auth.User) bool { return u.Name == a.Name }); at >= 0 {
				result = imported{existing.Users[at], "exists, and is left as it is"}
			} else if *dryRun {
				result.Outcome = "would be created"
			} else if u, err := call[operate.Account](s, request{
				method: http.MethodPost, path: []string{"users", a.Name}, body: auth.Change{Password: &a.Password, Super: &a.Super, Put: a.Entries},
			}); err != nil {
				return fmt.Errorf("%s: %w; the %d accounts before it are there, and importing again adds the rest", a.Name, err, len(results))
			} else if len(u.Unreachable) > 0 {
				late = u.Reach
			}
			results = append(results, result)
		}
		defer s.noteLate(late)
		return s.show(results, operate.Reach{}, func(out io.Writer) {
			for _, result := range results {
				fmt.Fprintf(out, "== %s: %s\n", result.Name, result.Outcome)
				printUser(out, result.User)
				fmt.Fprintln(out)
			}
		})
	})
}

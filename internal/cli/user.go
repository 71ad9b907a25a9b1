package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/operate"
)

func userCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{Use: "user", Short: "See and change the users of a closed server, and what they may do"},
		userListCommand(), userShowCommand(), userCreateCommand(), userUpdateCommand(), userDeleteCommand(), importCommand(), revokeCommand(),
		entryCommand(false, &cobra.Command{
			Use: "allow USER RESOURCE ACTIONS", Short: "Add to what a user may do with a resource",
			Example: "  apogee user allow shop Topic:orders Pub,Sub\n  apogee user allow shop 'Group:shop-*' Sub --from 10.0.0.0/24",
		}),
		entryCommand(true, &cobra.Command{
			Use: "deny USER RESOURCE ACTIONS", Short: "Make an exception to what a wider entry allows", Example: "  apogee user deny shop Topic:shop-audit All",
		}))
}

const userHead = "USER,SUPER,DISABLED,SEND RATE,ENTRIES"

func userCells(u auth.User) []any {
	var rate string
	if u.SendRate > 0 {
		rate = fmt.Sprint(u.SendRate)
	}
	return []any{u.Name, u.Super, u.Disabled, rate, len(u.Entries)}
}

func printUser(out io.Writer, u auth.User) {
	summary := newTable(out, userHead)
	summary.row(userCells(u)...)
	summary.flush()
	section(out, "RESOURCE,DECISION,ACTIONS,FROM,DEFAULT", u.Entries, func(e auth.Entry) []any {
		return []any{e.Resource, decision(e), e.Actions, e.SourceIPs, e.Default}
	})
}

func userListCommand() *cobra.Command {
	return apiCommand(&cobra.Command{Use: "list", Short: "List the users, but for admin", Args: cobra.NoArgs, Example: "  apogee user list"}, func(s *session, _ []string) error {
		all, err := call[operate.Users](s, get(nil, "users"))
		if err != nil {
			return err
		}
		l := s.listing(userHead)
		for _, u := range all.Users {
			err = cmp.Or(err, l.add(u, userCells(u)...))
		}
		l.end("There is no user but admin.")
		return cmp.Or(err, lacking(all.Reach))
	})
}

func userShowCommand() *cobra.Command {
	return apiCommand(named("user", &cobra.Command{Use: "show USER", Short: "Show a user and its entries", Example: "  apogee user show shop"}), func(s *session, args []string) error {
		u, err := call[operate.Account](s, get(nil, "users", args[0]))
		if err != nil {
			return err
		}
		return s.show(u, u.Reach, func(out io.Writer) { printUser(out, u.User) })
	})
}

// noteLate is no failure: the change stands.
func (s *session) noteLate(r operate.Reach) {
	for _, late := range r.Unreachable {
		fmt.Fprintf(s.ErrOrStderr(), "The change has taken effect, except on %s, which learns of it once it can be reached: %s\n", printable(late.Broker), printable(late.Error))
	}
}

// changeUser prints the user, with any password that was made for it.
func (s *session) changeUser(method, name string, change auth.Change, made string) error {
	u, err := call[operate.Account](s, request{method: method, path: []string{"users", name}, body: change})
	if err != nil {
		return err
	}
	defer s.noteLate(u.Reach)
	return s.show(struct {
		operate.Account
		Password string `json:"password,omitempty"`
	}{u, made}, operate.Reach{}, func(out io.Writer) {
		if printUser(out, u.User); made != "" {
			fmt.Fprintf(out, "\nIts password, which is not shown again: %s\n", made)
		}
	})
}

// accountFlags adds what create and update share. A password is never an argument, which other users could see.
func accountFlags(command *cobra.Command) func(makePassword bool) (_ auth.Change, made string, _ error) {
	f := command.Flags()
	fromInput := f.Bool("password-stdin", false, "read the password from standard input")
	super, rate := f.Bool("super", false, "it may do anything, and manage users"), f.Int("send-rate", 0, "most messages a second, on each node; 0 for no quota")
	return func(makePassword bool) (auth.Change, string, error) {
		change := auth.Change{Super: ifGiven(command, "super", super), SendRate: ifGiven(command, "send-rate", rate)}
		if *fromInput {
			password, err := readPassword(command)
			change.Password = &password
			return change, "", err
		} else if !makePassword {
			return change, "", nil
		}
		made := rand.Text()
		change.Password = &made
		return change, made, nil
	}
}

func readPassword(command *cobra.Command) (string, error) {
	var text []byte
	read := make(chan error, 1)
	go func() {
		var err error
		text, err = io.ReadAll(io.LimitReader(command.InOrStdin(), 4096))
		read <- err
	}()
	select {
	case <-command.Context().Done():
		return "", errors.New("stopped before the password had been read; nothing was changed")
	case err := <-read:
		password := strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n")
		if strings.ContainsAny(password, "\r\n\x00") {
			return "", errors.New("the input is not one line of UTF-8; give only the password")
		}
		return password, cmp.Or(err, auth.CheckPassword(password))
	}
}

func userCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "create USER", Short: "Create a user, and print its password once", Args: oneArgument("user"),
		Example: "  apogee user create shop\n  apogee user create prometheus --read-only --password-stdin < password.txt",
	}
	account := accountFlags(command)
	readOnly := command.Flags().Bool("read-only", false, "it may see everything, messages too, and change nothing")
	return apiCommand(command, func(s *session, args []string) error {
		change, made, err := account(true)
		if err != nil {
			return err
		} else if *readOnly && change.Super != nil && *change.Super {
			return errors.New("a super user may change anything; give --super or --read-only, not both")
		} else if *readOnly {
			change.Put = []auth.Entry{{Resource: "*", Actions: []string{"Get", "List"}}}
		}
		return s.changeUser(http.MethodPost, args[0], change, made)
	})
}

func userUpdateCommand() *cobra.Command {
	command := named("user", &cobra.Command{
		Use: "update USER", Short: "Change only the settings that are given",
		Example: "  apogee user update shop --new-password\n  apogee user update shop --disabled=false --send-rate 5000",
	})
	account := accountFlags(command)
	renew, disabled := command.Flags().Bool("new-password", false, "make another password, and print it once"), command.Flags().Bool("disabled", false, "keep it out")
	command.MarkFlagsMutuallyExclusive("new-password", "password-stdin")
	command.MarkFlagsOneRequired("new-password", "password-stdin", "disabled", "super", "send-rate")
	return apiCommand(command, func(s *session, args []string) error {
		change, made, err := account(*renew)
		if err != nil {
			return err
		}
		change.Disabled = ifGiven(command, "disabled", disabled)
		return s.changeUser(http.MethodPatch, args[0], change, made)
	})
}

func userDeleteCommand() *cobra.Command {
	return apiCommand(destructive(named("user", &cobra.Command{
		Use: "delete USER", Short: "Delete a user with its entries, and close its connections", Example: "  apogee user delete shop",
	})), func(s *session, args []string) error {
		u, err := call[operate.Account](s, get(nil, "users", args[0]))
		if err == nil {
			err = s.confirm("Delete the user %s at %s, with its %d entries? Its clients are cut off at once.", u.Name, s.servers[0], len(u.Entries))
		}
		if err != nil {
			return err
		}
		reach, err := call[operate.Reach](s, request{method: http.MethodDelete, path: []string{"users", u.Name}})
		if err != nil {
			return err
		}
		defer s.noteLate(reach)
		return s.show(deleted{u.Name}, operate.Reach{}, say("%s is deleted.", printable(u.Name)))
	})
}

package cli

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/operate"
)

func decision(e auth.Entry) string {
	if e.Deny {
		return "deny"
	}
	return "allow"
}

// findEntry spells e as the server does, and returns the user's entry in its place, if there is one.
func (s *session) findEntry(user string, e *auth.Entry) (*auth.Entry, error) {
	if err := e.Check(); err != nil {
		return nil, err
	}
	u, err := call[operate.Account](s, get(nil, "users", user))
	for _, old := range u.Entries {
		if old.Resource == e.Resource && old.Default == e.Default {
			return &old, err
		}
	}
	return nil, err
}

func userAnd(count int, what string, command *cobra.Command) *cobra.Command {
	command.ValidArgsFunction, command.Args = completing("users"), func(command *cobra.Command, args []string) error {
		if len(args) != 1+count {
			return fmt.Errorf("name a user and %s, quoting any *; see %s --help", what, command.CommandPath())
		}
		return nil
	}
	return command
}

const defaultHelp = "the entry that counts only if no other fits"

func entryCommand(deny bool, command *cobra.Command) *cobra.Command {
	command.Long = command.Short + `.

RESOURCE is Topic:, Group: or Cluster: and then a name, a prefix* or *; or a bare *.
ACTIONS are of Pub, Sub, Create, Update, Delete, Get, List and All, separated by commas.`
	from := command.Flags().StringSlice("from", nil, "only for clients at these IPs or CIDR ranges")
	isDefault := command.Flags().Bool("default", false, defaultHelp)
	return apiCommand(userAnd(2, "then a resource and actions, such as Topic:orders Pub,Sub", command), func(s *session, args []string) error {
		if command.Flags().Changed("from") && len(*from) == 0 { // as an unset variable leaves it
			return fmt.Errorf("--from is empty; give an IP or a range, or leave it out to %s every address", command.Name())
		}
		e := auth.Entry{Resource: args[1], Actions: strings.Split(args[2], ","), SourceIPs: *from, Deny: deny, Default: *isDefault}
		old, err := s.findEntry(args[0], &e)
		if err != nil {
			return err
		}
		// A resource has one entry, whose other actions must not change their meaning unasked.
		unnamed := func(action string) bool { return e.Actions[0] != "All" && !slices.Contains(e.Actions, action) }
		if old != nil && old.Deny == e.Deny && slices.Equal(old.SourceIPs, e.SourceIPs) {
			e.Actions = append(e.Actions, old.Actions...)
		} else if old != nil && slices.ContainsFunc(old.Actions, unnamed) {
			if len(old.SourceIPs) == 0 {
				old.SourceIPs = []string{"anywhere"}
			}
			return fmt.Errorf("%s has the entry \"%s %s from %s\", and a resource has only one; name those actions too, or first remove it with apogee user revoke",
				printable(e.Resource), decision(*old), cell(old.Actions), cell(old.SourceIPs))
		}
		return s.changeUser(http.MethodPatch, args[0], auth.Change{Put: []auth.Entry{e}}, "")
	})
}

func revokeCommand() *cobra.Command {
	command := &cobra.Command{Use: "revoke USER RESOURCE", Short: "Remove an entry, whether it allows or denies", Example: "  apogee user revoke shop Topic:orders"}
	isDefault := command.Flags().Bool("default", false, defaultHelp)
	return apiCommand(userAnd(1, "a resource", command), func(s *session, args []string) error {
		e := auth.Entry{Resource: args[1], Actions: []string{"All"}, Default: *isDefault}
		if old, err := s.findEntry(args[0], &e); err != nil {
			return err
		} else if old == nil {
			return fmt.Errorf("%s has no such entry for %s; see apogee user show, and add --default for a default one", printable(args[0]), printable(e.Resource))
		}
		return s.changeUser(http.MethodPatch, args[0], auth.Change{Remove: []auth.Target{{Resource: e.Resource, Default: e.Default}}}, "")
	})
}

package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/broker/admin"
	httpdoor "github.com/apogee/apogee/internal/door/http"
	"github.com/apogee/apogee/internal/operate"
)

const onlyOrigin = "only those that came from this topic"

func dlqCommand() *cobra.Command {
	list := named("group", &cobra.Command{Use: "list GROUP", Short: "List a group's dead letters", Example: "  apogee dlq list billing --since 24h"})
	topic := topicFlag(list, onlyOrigin)
	return withSubcommands(&cobra.Command{Use: "dlq", Short: "See dead letters, and give them to their group again"}, browseCommand(list, view{
		head: "STORED,TOPIC,ATTEMPTS,TAG,KEYS,REDRIVEN", nothing: "No dead letter was found.",
		cells: func(m admin.Message) []any {
			return []any{m.StoredAt, m.OriginTopic, m.Attempts, m.Tag, m.Keys, m.RedrivenAt}
		},
		request: func(args []string) request {
			return get(url.Values{"origin": {*topic}}, "groups", args[0], "dead-letters")
		},
	}), redriveCommand())
}

func redriveCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "redrive GROUP [REF...]", Short: "Give dead letters to their group again, and to no other", ValidArgsFunction: completing("groups"),
		Long: `Give dead letters to their group again, and to no other: those that are named, or else all that
the flags select. Letters that have been redriven are skipped, so it can be stopped and run again.`,
		Example: `  apogee dlq redrive billing --since 2h --dry-run
  apogee dlq redrive billing --rate 20
  apogee dlq redrive billing broker-a/1042`,
		Args: func(command *cobra.Command, args []string) error {
			return oneArgument("group")(command, args[:min(len(args), 1)])
		},
	}
	var redrive operate.Redrive
	f, criteria, topic := command.Flags(), criteriaFlags(command), topicFlag(command, onlyOrigin)
	f.IntVar(&redrive.Rate, "rate", 100, "messages a second")
	f.IntVar(&redrive.Limit, "limit", 0, "stop after so many")
	f.BoolVar(&redrive.Again, "again", false, "also those that have been redriven before")
	f.BoolVar(&redrive.DryRun, "dry-run", false, "list what it would do")
	return apiCommand(destructive(command), func(s *session, args []string) (err error) {
		if redrive.Criteria, err = criteria(); err != nil {
			return err
		} else if redrive.Letters, err = parseRefs(args[1:]); err != nil {
			return err
		} else if redrive.Origin = *topic; len(redrive.Letters) > 0 && redrive.Criteria != (admin.Criteria{}) {
			return errors.New("name letters, or select them with flags, but not both")
		}
		if yes, _ := f.GetBool("yes"); !yes && !redrive.DryRun {
			trial := redrive
			trial.DryRun = true
			counts, err := s.redrive(args[0], trial, func(admin.Redriven) error { return nil })
			if err == nil && counts["would-redrive"] == 0 {
				redrive.DryRun = true // it only says why, and a letter that has just come is not taken unasked
			} else if err == nil {
				err = s.confirm("Give %s %d dead letters again, %d a second?", args[0], counts["would-redrive"], redrive.Rate)
			}
			if err != nil {
				return err
			}
		}
		l := s.listing("")
		counts, err := s.redrive(args[0], redrive, func(r admin.Redriven) error {
			defer l.flush()
			return l.add(r, r.Outcome, refOf(r.Ref), r.ID, cmp.Or(r.Error, r.Topic))
		})
		if err == nil {
			l.end("No dead letter was found.")
		}
		if counts["failed"] > 0 {
			err = errors.Join(fmt.Errorf("%d of %d letters could not be redriven", counts["failed"], l.rows), err)
		}
		return err
	})
}

// redrive counts the outcomes, and tells of its progress if it takes a while.
func (s *session) redrive(group string, r operate.Redrive, each func(admin.Redriven) error) (counts map[string]int, _ error) {
	body, err := s.open(request{http.MethodPost, []string{"groups", group, "dead-letters", "redrive"}, nil, r})
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	counts = map[string]int{}
	for decoder, told := json.NewDecoder(body), time.Now(); ; {
		var line httpdoor.RedriveLine
		if err := decoder.Decode(&line); err != nil {
			return counts, fmt.Errorf("stopped after redriving %d (%w); run it again for the rest", counts["redriven"], err)
		} else if line.Done {
			return counts, nil
		} else if line.Letter == nil {
			return counts, errors.New(printable(line.Error))
		} else if err := each(*line.Letter); err != nil {
			return counts, err
		} else if counts[line.Letter.Outcome]++; time.Since(told) > 2*time.Second {
			fmt.Fprintf(s.ErrOrStderr(), "%d %s so far.\n", counts[line.Letter.Outcome], line.Letter.Outcome)
			told = time.Now()
		}
	}
}

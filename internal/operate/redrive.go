package operate

import (
	"cmp"
	"context"
	"time"

	"github.com/apogee/apogee/internal/broker/admin"
)

// A Redrive gives a group some of its dead letters again: those that are named, or else all that
// meet the criteria and are there when it begins.
type Redrive struct {
	admin.Criteria
	Letters []admin.Ref `json:"letters,omitzero" maxItems:"10000" doc:"An empty list redrives none"`
	Rate    int         `json:"rate,omitempty" minimum:"0" maximum:"100000" doc:"Messages a second; 100 if left out"`
	Limit   int         `json:"limit,omitempty" minimum:"0" doc:"Stop after so many"`
	Again   bool        `json:"again,omitempty" doc:"Also those that have been redriven before"`
	DryRun  bool        `json:"dryRun,omitempty" doc:"Change nothing"`
}

const defaultRedriveRate = 100

// Redrive tells each letter's outcome as it has it. It stops when ctx ends, and can then be run again.
func (c *Cluster) Redrive(ctx context.Context, group string, r Redrive, tell func(admin.Redriven)) error {
	pace, left := time.Second/time.Duration(cmp.Or(r.Rate, defaultRedriveRate)), cmp.Or(r.Limit, 1<<62)
	atOnce, next := min(max(int(100*time.Millisecond/pace), 1), admin.MaxRows), time.Now()
	redrive := func(letters []admin.Ref) error {
		for len(letters) > 0 && left > 0 {
			q, broker := admin.Letters{Group: group, Again: r.Again, DryRun: r.DryRun}, letters[0].Broker
			for ; len(letters) > 0 && letters[0].Broker == broker && len(q.LogOffsets) < min(atOnce, left); letters = letters[1:] {
				q.LogOffsets = append(q.LogOffsets, letters[0].LogOffset)
			}
			select {
			case <-time.After(time.Until(next)):
			case <-ctx.Done():
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
			began := time.Now()
			results, err := at(ctx, c, broker, admin.Redrive, q)
			if err != nil {
				return err
			}
			for next = began; len(results) > 0; results = results[1:] {
				if tell(results[0]); results[0].Outcome == "redriven" {
					next = next.Add(pace)
				}
				if results[0].Outcome != "already-redriven" {
					left--
				}
			}
		}
		return nil
	}
	if r.Letters != nil {
		return redrive(r.Letters)
	}
	// A letter that fails again becomes a new one, which must not be redriven in turn.
	last, err := c.DeadLetters(ctx, group, admin.Query{Start: admin.End}, "")
	ends, _ := parseCursor(last.Cursor) // it has just been made
	page := Messages{More: true, Reach: last.Reach}
	for err == nil && page.More && left > 0 && page.whole("") == nil {
		page, err = c.DeadLetters(ctx, group, admin.Query{Criteria: r.Criteria, Start: admin.Oldest, Limit: admin.MaxRows}, page.Cursor)
		var letters []admin.Ref
		for _, m := range page.Messages {
			if own := ends[m.Broker]; m.Queue < len(own) && m.Offset < own[m.Queue] {
				letters = append(letters, m.Ref)
			}
		}
		if reached, _ := parseCursor(page.Cursor); reached.covers(ends) {
			page.More = false
		}
		if err == nil {
			err = redrive(letters)
		}
	}
	return cmp.Or(err, page.whole("run the redrive again when it is back"))
}

func (c cursor) covers(ends cursor) bool {
	for broker, own := range ends {
		for queue, end := range own {
			if queue >= len(c[broker]) || c[broker][queue] < end {
				return false
			}
		}
	}
	return true
}

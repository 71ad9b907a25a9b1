// Package attribute changes the free-form settings that topics and groups carry.
package attribute

import (
	"maps"
	"strings"

	"github.com/apogee/apogee/internal/refusal"
)

// MaxBytes bounds the names and values of one topic's or group's attributes together.
const MaxBytes = 4 << 10

// Changes are attributes to set, under "+name", and to remove, under "-name".
// A bare name sets too, so that settings which were read can be written back.
type Changes map[string]string

// Parse reads changes in the form "+name=value,-name".
func Parse(text string) Changes {
	changes := Changes{}
	for change := range strings.SplitSeq(text, ",") {
		if name, value, _ := strings.Cut(change, "="); strings.TrimSpace(change) != "" {
			changes[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	return changes
}

// Apply returns a changed copy of current.
func (c Changes) Apply(current map[string]string) (map[string]string, error) {
	changed := map[string]string{}
	maps.Copy(changed, current)
	for name, value := range c {
		if name, remove := strings.CutPrefix(name, "-"); remove {
			delete(changed, name)
		} else if name = strings.TrimPrefix(name, "+"); name == "" || value == "" {
			return nil, refusal.Invalid.Errorf("the attribute %.60q lacks a name or a value; write +name=value or -name", name)
		} else {
			changed[name] = value
		}
	}
	size := 0
	for name, value := range changed {
		size += len(name) + len(value)
	}
	if size > MaxBytes {
		return nil, refusal.Invalid.Errorf("the attributes take %d bytes; the limit is %d", size, MaxBytes)
	}
	return changed, nil
}

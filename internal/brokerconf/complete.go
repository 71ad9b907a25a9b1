package brokerconf

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apogee/apogee/internal/server"
)

// A Report says what became of the keys that set nothing.
type Report struct {
	NotNeeded []string // keys
	Warnings  []string // sentences, about what Apogee does otherwise than was asked
}

// Complete takes the configuration that results from flags, variables and Settings. It adds the
// voters of a DLedger file and the TLS that a file demands, and refuses a file that relies on something Apogee does not do.
func (f *File) Complete(c *server.Config) (Report, error) {
	var report Report
	used, err := f.findVoters(c)
	if err != nil {
		return report, err
	}
	if f.path != "" && len(f.Settings)+len(f.others) == 0 { // as a failed template leaves it
		report.Warnings = append(report.Warnings, f.path+" sets nothing; check that it is the file that was meant")
	}
	situation{c, f}.applyTLS()
	var refusals []error
	for _, e := range f.others {
		var v verdict
		if check := rules[loose(e.key)]; check != nil {
			value, _ := e.value() // sort has checked it
			v = check(value, situation{c, f})
			v.reason = fmt.Sprintf("%s is %q; %s", e.source(), value, v.reason)
		}
		switch {
		case v.level == refused:
			refusals = append(refusals, errors.New(v.reason))
		case v.level == warned:
			report.Warnings = append(report.Warnings, v.reason)
		case !slices.Contains(used, e) && !appliesTLS(e, c):
			report.NotNeeded = append(report.NotNeeded, e.key)
		}
	}
	return report, errors.Join(refusals...)
}

// matters reports whether the value of a key that stands for no flag is ever looked at.
func matters(name string) bool { return rules[loose(name)] != nil || slices.Contains(voterKeys, name) }

// other returns the entry of a key that matters, and its value.
func (f *File) other(name string) (e entry, value string, ok bool) {
	for _, e := range f.others {
		if loose(e.key) == loose(name) {
			value, _ = e.value() // sort has checked it
			return e, value, true
		}
	}
	return entry{}, "", false
}

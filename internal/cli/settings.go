package cli

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/apogee/apogee/internal/brokerconf"
	"github.com/apogee/apogee/internal/server"
)

const configFlag = "config"

// settings are a command's flags, with where each value came from, so that an error can use the
// name that the user wrote.
type settings struct {
	flags   *pflag.FlagSet
	sources map[string]string // by flag, unless it was on the command line
}

func (s *settings) source(flag string) string { return cmp.Or(s.sources[flag], "--"+flag) }

// fill gives each flag that the command line left out the value of its variable, or else of its
// key in the config file. It returns the file, which is empty if none was named.
func (s *settings) fill(role server.Role) (file *brokerconf.File, err error) {
	var keys []string
	s.flags.VisitAll(func(f *pflag.Flag) {
		if f.Name != configFlag && f.Name != "help" {
			keys = append(keys, f.Name)
		}
		err = cmp.Or(err, s.fromVariable(f.Name, "APOGEE_"+strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))))
	})
	path := s.flags.Lookup(configFlag).Value.String()
	if err != nil || path == "" {
		return &brokerconf.File{}, err
	}
	if file, err = brokerconf.Read(path, role, keys); err != nil {
		return nil, err
	}
	for _, setting := range file.Settings {
		if err := s.set(setting); err != nil {
			return nil, err
		}
	}
	return file, nil
}

func (s *settings) fromVariable(flag, variable string) error {
	text := os.Getenv(variable)
	if text == "" || s.flags.Changed(flag) {
		return nil
	}
	value, err := brokerconf.Unquote(text)
	if err != nil && brokerconf.IsSecret(flag) {
		return fmt.Errorf("%s: %w", variable, err)
	} else if err != nil {
		return fmt.Errorf("%s is %q; %w", variable, text, err)
	}
	return s.set(brokerconf.Setting{Flag: flag, Value: value, Source: variable})
}

func (s *settings) set(setting brokerconf.Setting) error {
	f, value := s.flags.Lookup(setting.Flag), setting.Value
	if f.Changed {
		return nil
	}
	var cure string
	switch f.Value.Type() {
	case "bool":
		value, cure = strings.ToLower(value), "it must be true or false"
	case "int", "int64":
		cure = "it must be a whole number"
		if n, err := strconv.ParseInt(value, 10, 64); err == nil { // the flag would read 010 as octal
			value = strconv.FormatInt(n, 10)
		}
	}
	if err := f.Value.Set(value); err != nil {
		return fmt.Errorf("%s is %q; %s", setting.Source, setting.Value, cmp.Or(cure, err.Error()))
	}
	f.Changed, s.sources[f.Name] = true, setting.Source
	return nil
}

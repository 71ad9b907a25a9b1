package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/magiconair/properties"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	configFlag     = "config"
	maxConfigBytes = 1 << 20
)

// fillFlags gives each flag that the command line left out the value of its variable, or else
// of its key in the config file.
func fillFlags(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		variable := "APOGEE_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		if value := os.Getenv(variable); value != "" {
			err = cmp.Or(err, fillFlag(flags, f, value, variable))
		}
	})
	path := flags.Lookup(configFlag).Value.String()
	if err != nil || path == "" {
		return err
	}
	file, err := readProperties(path)
	if err != nil {
		return fmt.Errorf("cannot read the config file: %w", err)
	}
	byKey, names := map[string]*pflag.Flag{}, []string{}
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Name != configFlag && f.Name != "help" {
			byKey[looseKey(f.Name)], names = f, append(names, f.Name)
		}
	})
	spelling := map[*pflag.Flag]string{}
	for _, key := range file.Keys() {
		f := byKey[looseKey(key)]
		if f == nil {
			return fmt.Errorf("%s: there is no setting %q; the settings are %s", path, key, strings.Join(names, ", "))
		} else if earlier, twice := spelling[f]; twice {
			return fmt.Errorf("%s: %s and %s are the same setting; remove one", path, earlier, key)
		}
		spelling[f] = key
		if err := fillFlag(flags, f, file.GetString(key, ""), path+": "+key); err != nil {
			return err
		}
	}
	return nil
}

func fillFlag(flags *pflag.FlagSet, f *pflag.Flag, value, source string) error {
	if f.Changed {
		return nil
	}
	value = strings.TrimSpace(value)
	if len(value) > 1 && strings.ContainsAny(value[:1], `"'`) && value[len(value)-1] == value[0] {
		value = value[1 : len(value)-1]
	} else if strings.Contains(value, " #") || strings.Contains(value, "\t#") {
		return fmt.Errorf("%s is %q; put a comment on its own line, or quote a value that contains #", source, value)
	}
	if f.Value.Type() == "bool" {
		value = strings.ToLower(value)
	}
	if flags.Set(f.Name, value) != nil {
		want := map[string]string{"bool": "true or false", "int": "a whole number"}[f.Value.Type()]
		return fmt.Errorf("%s is %q; it must be %s", source, value, want)
	}
	return nil
}

// looseKey makes data-dir, data_dir and dataDir one key.
func looseKey(key string) string {
	return strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(key))
}

func readProperties(path string) (*properties.Properties, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxConfigBytes+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("%s is over the limit of %d bytes", path, maxConfigBytes)
	}
	return (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes(text)
}

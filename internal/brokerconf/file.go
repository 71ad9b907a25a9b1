// Package brokerconf reads config files: Apogee's own, and those written for RocketMQ's broker and
// name server, whose keys become Apogee's settings, are reported as not needed, or are refused.
//
// [Read] a file, apply its [File.Settings] beneath the flags and variables, and then call
// [File.Complete] with the result, for the keys whose meaning depends on other settings.
package brokerconf

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/apogee/apogee/internal/server"
)

const maxFileBytes = 1 << 20

// A File is a config file in the syntax of Java's properties.
type File struct {
	// Settings are the values that the file gives to flags, one for each at most.
	Settings []Setting

	path   string
	others []entry // RocketMQ's keys that stand for no flag, in the file's order
}

// An entry is one key of a file, as it was spelt there.
type entry struct {
	key, text string
	path      string
	line      int
}

func (e entry) source() string { return fmt.Sprintf("%s:%d: %s", e.path, e.line, e.key) }

func (e entry) value() (string, error) {
	value, err := Unquote(e.text)
	shown := strconv.Quote(e.text)
	if IsSecret(e.key) {
		shown = "set"
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("%s is %s; %w", e.source(), shown, err)
	case strings.ContainsRune(value, utf8.RuneError):
		return "", fmt.Errorf("%s is not in UTF-8; save the file in that encoding", e.source())
	case strings.Contains(value, "${") || strings.HasPrefix(value, "~/"):
		return "", fmt.Errorf("%s is %s, but nothing is expanded in this file; write the value in full", e.source(), shown)
	}
	return value, nil
}

// Unquote takes the spaces and quotes from around a value. It refuses what looks like a comment,
// which Java would make part of the value.
func Unquote(text string) (string, error) {
	text = strings.TrimSpace(text)
	if len(text) > 1 && strings.ContainsAny(text[:1], `"'`) && text[len(text)-1] == text[0] {
		return text[1 : len(text)-1], nil
	} else if strings.Contains(text, " #") || strings.Contains(text, "\t#") {
		return "", errors.New("put a comment on its own line, or quote a value that contains #")
	}
	return text, nil
}

// Read reads the file of a command that runs role and has the named flags.
func Read(path string, role server.Role, flags []string) (*File, error) {
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the config file: %w", err)
	}
	return parse(path, text, role, flags)
}

func parse(path, text string, role server.Role, flags []string) (*File, error) {
	entries, err := split(path, text)
	if err != nil {
		return nil, err
	}
	f := &File{path: path}
	return f, f.sort(entries, vocabularyOf(role, flags))
}

func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileBytes+1))
	if err == nil && len(text) > maxFileBytes {
		err = fmt.Errorf("%s is over the limit of %d bytes", path, maxFileBytes)
	}
	return string(text), err
}

var (
	lineBreak = regexp.MustCompile(`\r\n|\r|\n`)
	// The escapes that Java writes. Any other is likelier to be part of a Windows path.
	escape     = regexp.MustCompile(`\\(?:[\\:=#! ]|u[0-9a-fA-F]{4})`)
	assignment = regexp.MustCompile(`^[\w.-]+\s*=`)
)

// split hands the library one entry at a time. Given the whole text, it would keep only the last of
// a repeated key and drop stray backslashes, both in silence.
func split(path, text string) (entries []entry, err error) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	lines := lineBreak.Split(text, -1)
	for i := 0; i < len(lines); i++ {
		first, line := i+1, strings.TrimSpace(lines[i])
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		var whole strings.Builder
		for continues(line) && i+1 < len(lines) {
			whole.WriteString(line[:len(line)-1])
			i++
			if line = strings.TrimSpace(lines[i]); assignment.MatchString(line) {
				return nil, fmt.Errorf("%s:%d ends in a backslash, which would make the next line part of its value; remove the backslash", path, i)
			}
		}
		whole.WriteString(line)
		if strings.Contains(escape.ReplaceAllString(whole.String(), ""), `\`) {
			return nil, fmt.Errorf(`%s:%d has a single backslash, which starts an escape in this format; write \\ or / in a path`, path, first)
		}
		p, err := loader.LoadBytes([]byte(whole.String()))
		if err != nil && IsSecret(whole.String()) {
			return nil, fmt.Errorf("%s:%d cannot be read; write key = value", path, first)
		} else if err != nil {
			return nil, fmt.Errorf("%s:%d is %.60q; write key = value, or start a comment with #", path, first, whole.String())
		}
		for key, text := range p.Map() { // one at most
			// The value may have slipped into the key, or onto the next line, where an error would show it.
			if name := loose(key); text == "" && (strings.HasPrefix(name, "adminpassword") || strings.HasPrefix(name, "clustersecret")) {
				return nil, fmt.Errorf("%s:%d gives a secret no value; write key = value on one line, or remove it", path, first)
			}
			entries = append(entries, entry{key: strings.TrimSpace(key), text: text, path: path, line: first})
		}
	}
	return entries, nil
}

func continues(line string) bool { return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 }

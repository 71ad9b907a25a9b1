package cli

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/apogee/apogee/internal/auth"
)

// A plainAccount is one of RocketMQ's ACL 1.0. Decoding into strings keeps a number as it was typed.
type plainAccount struct {
	AccessKey        string   `yaml:"accessKey"`
	SecretKey        string   `yaml:"secretKey"`
	Whitelisted      string   `yaml:"whiteRemoteAddress"`
	Admin            bool     `yaml:"admin"`
	DefaultTopicPerm string   `yaml:"defaultTopicPerm"`
	DefaultGroupPerm string   `yaml:"defaultGroupPerm"`
	TopicPerms       []string `yaml:"topicPerms"`
	GroupPerms       []string `yaml:"groupPerms"`
}

var yamlLine = regexp.MustCompile(`^yaml: (?:unmarshal errors:\s+)?(line \d+)`)

// readPlainACL also says what it leaves out. Its errors quote nothing from the file, since a slip
// can put a secret in any place.
func readPlainACL(in io.Reader) (accounts []auth.Record, notes []string, _ error) {
	var file struct {
		Whitelisted []string       `yaml:"globalWhiteRemoteAddresses"`
		Accounts    []plainAccount `yaml:"accounts"`
		DataVersion any            `yaml:"dataVersion"`
	}
	decoder := yaml.NewDecoder(in)
	decoder.KnownFields(true)
	var more any
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		where := "the file"
		if line := yamlLine.FindStringSubmatch(err.Error()); line != nil {
			where = line[1]
		}
		if _, ok := errors.AsType[*yaml.TypeError](err); ok {
			return nil, nil, fmt.Errorf("%s has an unknown or repeated key, or the wrong kind of value; check its spelling and indentation", where)
		}
		return nil, nil, fmt.Errorf("%s is not YAML; save it as UTF-8, indent with spaces, and quote any value that begins with punctuation", where)
	} else if err := decoder.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return nil, nil, errors.New("it has more than one YAML document; import each from its own file")
	} else if len(file.Accounts) == 0 {
		return nil, nil, errors.New("it has no accounts; check that it is RocketMQ's plain_acl.yml")
	}
	whitelists, numbers := len(file.Whitelisted) > 0, map[string]int{}
	for i, a := range file.Accounts {
		r, err := a.record()
		if err != nil {
			return nil, nil, fmt.Errorf("account %d: %w", i+1, err)
		} else if first := numbers[r.Name]; first > 0 {
			return nil, nil, fmt.Errorf("accounts %d and %d have the same accessKey; remove one", first, i+1)
		}
		numbers[r.Name], whitelists = i+1, whitelists || a.Whitelisted != ""
		switch {
		case r.Name != auth.Admin:
			accounts = append(accounts, r)
		case r.Super:
			notes = append(notes, "The account admin is not imported: Apogee has its own. For its clients to go on as they are, start every node with its secretKey as APOGEE_ADMIN_PASSWORD.")
		default:
			notes = append(notes, "The account admin is not imported: in Apogee that user may do anything, and this one may not. Rename it in the file and in its clients, and import again.")
		}
	}
	if whitelists {
		notes = append(notes, "Whitelisted addresses are not imported. Clients there need an access key and a secret key like any other.")
	}
	return accounts, notes, nil
}

func (a plainAccount) record() (r auth.Record, err error) {
	r.Name = strings.TrimSpace(a.AccessKey)
	if err := auth.CheckPassword(a.SecretKey); err != nil {
		return r, fmt.Errorf("secretKey: %w", err)
	} else if r, err = (auth.Change{Password: &a.SecretKey, Super: &a.Admin}).Apply(r); err != nil {
		return r, errors.New("its accessKey must be 1 to 64 letters, digits and _ . @ -")
	}
	var entries []auth.Entry
	for _, part := range []struct {
		kind      auth.Kind
		otherwise string
		perms     []string
	}{{auth.Topic, a.DefaultTopicPerm, a.TopicPerms}, {auth.Group, a.DefaultGroupPerm, a.GroupPerms}} {
		if part.otherwise != "" {
			e, ok := plainEntry(part.kind, "*", part.otherwise)
			if e.Default = true; !ok {
				return r, fmt.Errorf("default%sPerm must be %s", part.kind, plainPerms)
			}
			entries = append(entries, e)
		}
		for i, line := range part.perms {
			where := fmt.Sprintf("item %d of %sPerms", i+1, strings.ToLower(string(part.kind)))
			name, perm, _ := strings.Cut(line, "=")
			e, ok := plainEntry(part.kind, name, perm)
			if !ok || strings.Contains(name, "*") { // no pattern there, it would be one here
				return r, fmt.Errorf("%s must be a name with no *, then =, then %s", where, plainPerms)
			} else if at := slices.IndexFunc(entries, func(old auth.Entry) bool { return old.Resource == e.Resource }); at < 0 {
				entries = append(entries, e)
			} else if !reflect.DeepEqual(entries[at], e) {
				return r, fmt.Errorf("%s contradicts an earlier one; remove either", where)
			}
		}
	}
	return auth.Change{Put: entries}.Apply(r)
}

const plainPerms = "PUB, SUB, PUB|SUB, ANY or DENY"

// plainEntry refuses an unknown word, for which RocketMQ's migration would allow everything.
func plainEntry(kind auth.Kind, name, perm string) (e auth.Entry, ok bool) {
	e.Resource = string(kind) + ":" + name
	switch perm = strings.ToUpper(strings.Join(strings.Fields(perm), "")); perm {
	case "PUB", "SUB", "PUB|SUB", "SUB|PUB":
		e.Actions = strings.Split(perm, "|")
	case "ANY", "DENY":
		e.Actions, e.Deny = []string{"All"}, perm == "DENY"
	}
	err := e.Check()
	return e, err == nil
}

package brokerconf

import (
	_ "embed" // the lists of keys
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/server"
)

//go:generate ./list-keys
var (
	//go:embed broker-keys.txt
	brokerKeys string
	//go:embed namesrv-keys.txt
	namesrvKeys string
)

const (
	// Keys that name no field, so list-keys misses them. The paths have no effect in RocketMQ
	// either, but many files that are copied around have them.
	otherBrokerKeys = `rmqAddressServerDomain rmqAddressServerSubGroup
		storePathConsumeQueue storePathIndex storeCheckpoint abortFile checkTransactionMessageEnable`
	// RocketMQ takes these from the JVM's properties. One who writes them in a file still means them.
	tlsKeys = `tls.enable tls.config.file tls.test.mode.enable tls.server.mode tls.server.need.client.auth
		tls.server.authClient tls.server.keyPath tls.server.keyPassword tls.server.certPath tls.server.trustCertPath
		tls.client.authServer tls.client.keyPath tls.client.keyPassword tls.client.certPath tls.client.trustCertPath`
)

// A meaning is what a key stands for: a flag, or else only a name of RocketMQ's.
type meaning struct {
	name string
	equivalent
}

// A vocabulary holds the keys that one command takes, by their loose spellings.
type vocabulary map[string]meaning

func vocabularyOf(role server.Role, flags []string) vocabulary {
	var names string
	var equivalents map[string]equivalent
	switch role {
	case server.Broker:
		names, equivalents = brokerKeys+" "+otherBrokerKeys+" "+tlsKeys, brokerEquivalents
	case server.NameServer:
		names, equivalents = namesrvKeys+" "+tlsKeys, namesrvEquivalents
	}
	v := vocabulary{}
	for name := range strings.FieldsSeq(names) {
		v[loose(name)] = meaning{name: name}
	}
	for _, flag := range flags {
		v[loose(flag)] = meaning{flag, equivalent{flag: flag}}
	}
	for name, e := range equivalents {
		v[loose(name)] = meaning{name, e}
	}
	return v
}

var punctuation = strings.NewReplacer("-", "", "_", "", ".", "")

// loose makes data-dir, data_dir and dataDir one key.
func loose(key string) string { return punctuation.Replace(strings.ToLower(key)) }

// unknown explains a key that is not in the vocabulary.
func (v vocabulary) unknown(e entry) error {
	const maxKeyBytes = 100 // bounds the search, and the message
	key := loose(e.key[:min(len(e.key), maxKeyBytes)])
	cure := "remove it; --help lists the settings"
	if m, ok := vocabularyOf(server.Broker, []string{"broker-id", "broker-role"})[key]; ok {
		cure = "it is a key for `apogee broker`"
		if _, ok := v[loose(m.flag)]; ok {
			cure += ", and here it is called " + m.flag
		}
	} else if name := v.nearest(key); name != "" {
		cure = "did you mean " + name + "?"
	}
	return fmt.Errorf("%s:%d: there is no setting %.100q; %s", e.path, e.line, e.key, cure)
}

// nearest returns the name that is fewest edits from key, or "" if they all differ in most letters.
func (v vocabulary) nearest(key string) (name string) {
	least := len(key)/2 + 1
	for _, known := range slices.Sorted(maps.Keys(v)) {
		if d := distance(key, known); d < least {
			least, name = d, v[known].name
		}
	}
	return name
}

// distance counts the insertions, deletions and replacements that turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

package brokerconf

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A Setting is a value for a flag.
type Setting struct {
	Flag, Value string
	Source      string // the file, line and key, for errors
}

// An equivalent is the flag that does what a key of RocketMQ's does.
type equivalent struct {
	flag    string
	convert func(string) (string, error) // nil if the value is the same
}

var namesrvEquivalents = map[string]equivalent{
	"bindAddress":         {flag: "host"},
	"listenPort":          {flag: "namesrv-port"},
	"tls.server.certPath": {flag: "tls-cert"},
	"tls.server.keyPath":  {flag: "tls-key"},
}

var brokerEquivalents = map[string]equivalent{
	"autoCreateTopicEnable": {flag: "auto-create-topics"},
	"bindAddress":           {flag: "host"},
	"brokerClusterName":     {flag: "cluster-name"},
	"brokerIP1":             {flag: "advertise"},
	"brokerId":              {flag: "broker-id"},
	"brokerName":            {flag: "broker-name"},
	"brokerRole":            {flag: "broker-role"},
	"fileReservedTime":      {"retention", hours},
	"flushDiskType":         {"flush", flushMode},
	"listenPort":            {flag: "broker-port"},
	"messageDelayLevel":     {flag: "message-delay-level"},
	"namesrvAddr":           {flag: "namesrv-addr"},
	"slaveReadEnable":       {flag: "slave-read"},
	"storePathRootDir":      {flag: "data-dir"},
	"tls.server.certPath":   {flag: "tls-cert"},
	"tls.server.keyPath":    {flag: "tls-key"},
}

func hours(value string) (string, error) {
	const centuries = 2_000_000 // about the most that a time.Duration holds
	n, err := strconv.ParseUint(value, 10, 63)
	if err != nil {
		return "", errors.New("it must be a whole number of hours; retention takes other units")
	}
	return fmt.Sprintf("%dh", min(n, centuries)), nil
}

func flushMode(value string) (string, error) {
	switch strings.ToUpper(value) {
	case "SYNC_FLUSH":
		return "sync", nil
	case "ASYNC_FLUSH":
		return "async", nil
	}
	return "", errors.New("it must be SYNC_FLUSH or ASYNC_FLUSH")
}

// sort divides the entries into settings and others. A repeat has to agree with the first: Java
// would take the last, which is seldom what one who edits the first expects.
func (f *File) sort(entries []entry, v vocabulary) error {
	type seen struct {
		entry
		said string
	}
	first := map[string]seen{}
	for _, e := range entries {
		m, known := v[loose(e.key)]
		if !known {
			return v.unknown(e)
		}
		value, err := m.read(e)
		if err != nil {
			return err
		}
		name := cmp.Or(m.flag, m.name)
		earlier, repeated := first[name]
		switch {
		case !repeated && m.flag != "":
			f.Settings = append(f.Settings, Setting{Flag: m.flag, Value: value, Source: e.source()})
		case !repeated:
			f.others = append(f.others, e)
		case earlier.said != value && (m.flag != "" || matters(m.name)):
			return fmt.Errorf("%s and %s on line %d are the same setting, with different values; remove one", earlier.source(), e.key, e.line)
		}
		first[name] = seen{e, value}
	}
	return nil
}

func (m meaning) read(e entry) (string, error) {
	if m.flag == "" && !matters(m.name) {
		return "", nil
	}
	value, err := e.value()
	if err != nil || m.convert == nil {
		return value, err
	}
	converted, err := m.convert(value)
	if err != nil {
		return "", fmt.Errorf("%s is %q; %w", e.source(), value, err)
	}
	return converted, nil
}

func (f *File) setting(flag string) (Setting, bool) {
	for _, s := range f.Settings {
		if s.Flag == flag {
			return s, true
		}
	}
	return Setting{}, false
}

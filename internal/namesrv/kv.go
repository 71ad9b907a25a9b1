package namesrv

import (
	"maps"

	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/refusal"
)

// Limits on a KV. The bytes count every namespace, key and value, and let any listing fit a frame.
const (
	MaxKVEntries = 10_000
	MaxKVBytes   = 2 << 20
)

// A KV is a bounded table of text by namespace and key. It lives in memory only: unlike
// RocketMQ's, it is empty after a restart. The zero value is ready for concurrent use.
type KV struct {
	mu         guard.Mutex
	namespaces map[string]map[string]string
	entries    int
	bytes      int
}

// Put adds or replaces an entry.
func (kv *KV) Put(namespace, key, value string) error {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	entries, bytes := kv.usageWithout(namespace, key)
	entries, bytes = entries+1, bytes+len(namespace)+len(key)+len(value)
	if entries > MaxKVEntries || bytes > MaxKVBytes {
		return refusal.Forbidden.Errorf("the name server's settings would take %d entries and %d bytes, and the limits are %d and %d; delete some with deleteKvConfig",
			entries, bytes, MaxKVEntries, MaxKVBytes)
	}
	if kv.namespaces == nil {
		kv.namespaces = map[string]map[string]string{}
	}
	if kv.namespaces[namespace] == nil {
		kv.namespaces[namespace] = map[string]string{}
	}
	kv.namespaces[namespace][key], kv.entries, kv.bytes = value, entries, bytes
	return nil
}

// Get returns an entry's value.
func (kv *KV) Get(namespace, key string) (string, error) {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	value, ok := kv.namespaces[namespace][key]
	if !ok {
		return "", refusal.NotFound.Errorf("the namespace %.255q has no key %.255q; %s", namespace, key, kvCure)
	}
	return value, nil
}

// List returns a copy of a namespace's entries.
func (kv *KV) List(namespace string) (map[string]string, error) {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	table, ok := kv.namespaces[namespace]
	if !ok {
		return nil, refusal.NotFound.Errorf("the namespace %.255q has no keys; %s", namespace, kvCure)
	}
	return maps.Clone(table), nil
}

const kvCure = "set one with updateKvConfig, also after each restart of the name server"

// Delete removes an entry, if there is one.
func (kv *KV) Delete(namespace, key string) {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	kv.entries, kv.bytes = kv.usageWithout(namespace, key)
	if delete(kv.namespaces[namespace], key); len(kv.namespaces[namespace]) == 0 {
		delete(kv.namespaces, namespace)
	}
}

func (kv *KV) usageWithout(namespace, key string) (entries, bytes int) {
	if value, ok := kv.namespaces[namespace][key]; ok {
		return kv.entries - 1, kv.bytes - len(namespace) - len(key) - len(value)
	}
	return kv.entries, kv.bytes
}

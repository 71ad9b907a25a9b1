// Package multimap is a map of maps that keeps no empty inner map.
package multimap

// A Map holds a value for each pair of keys. Read it as m[k][l], or range over m[k].
type Map[K, L comparable, V any] map[K]map[L]V

// Put sets a value.
func (m *Map[K, L, V]) Put(k K, l L, v V) {
	if *m == nil {
		*m = Map[K, L, V]{}
	}
	if (*m)[k] == nil {
		(*m)[k] = map[L]V{}
	}
	(*m)[k][l] = v
}

// Remove deletes a value, if there is one.
func (m *Map[K, L, V]) Remove(k K, l L) {
	if delete((*m)[k], l); len((*m)[k]) == 0 {
		delete(*m, k)
	}
}

package sql92

// Up to this many members, comparing with each is faster than hashing.
const scanLimit = 8

// A stringSet numbers distinct strings in the order they were added. The zero value is empty.
type stringSet struct {
	members []string
	indexes map[string]int // nil up to scanLimit members
}

func (s *stringSet) len() int { return len(s.members) }

// add returns the member's index, adding it if it is new.
func (s *stringSet) add(member string) int {
	if i := s.index([]byte(member)); i >= 0 {
		return i
	}
	s.members = append(s.members, member)
	if s.len() > scanLimit {
		if s.indexes == nil {
			s.indexes = make(map[string]int)
		}
		for i := len(s.indexes); i < s.len(); i++ {
			s.indexes[s.members[i]] = i
		}
	}
	return s.len() - 1
}

// index returns -1 if b is not a member.
func (s *stringSet) index(b []byte) int {
	if s.indexes != nil {
		if i, ok := s.indexes[string(b)]; ok {
			return i
		}
		return -1
	}
	for i, member := range s.members {
		if member == string(b) {
			return i
		}
	}
	return -1
}

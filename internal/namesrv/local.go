package namesrv

// A Local is a broker in this process. It never expires, and it alone changes its topics.
type Local struct {
	registry *Registry
	member   *member
}

// Attach adds a broker with no topics yet, in the place of any that has its name and id.
func (r *Registry) Attach(b Broker) *Local {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := &member{Broker: b, topics: map[string]Queues{}}
	r.add(m)
	return &Local{registry: r, member: m}
}

// PutTopic adds or changes a topic.
func (l *Local) PutTopic(name string, q Queues) {
	l.registry.mu.Lock()
	defer l.registry.mu.Unlock()
	l.member.topics[name] = q
}

// RemoveTopic removes a topic, if the broker has it.
func (l *Local) RemoveTopic(name string) {
	l.registry.mu.Lock()
	defer l.registry.mu.Unlock()
	delete(l.member.topics, name)
}

// ReplaceTopics makes these the broker's topics. It keeps the map.
func (l *Local) ReplaceTopics(topics map[string]Queues) {
	l.registry.mu.Lock()
	defer l.registry.mu.Unlock()
	l.member.topics = topics
}

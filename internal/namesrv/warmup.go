package namesrv

import "time"

// WarmUp has clients' queries wait for d, while brokers find this name server and register. A
// client would keep a route from a half-filled registry for 30 s. The time is the machine's, like
// that of the brokers' attempts.
func (r *Registry) WarmUp(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.warmAt = time.Now().Add(d)
}

// WarmsIn returns how long a door must put off a client's query, which is mostly 0.
func (r *Registry) WarmsIn() time.Duration {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return max(time.Until(r.warmAt), 0)
}

// Expect withholds the routes of ordered topics until a broker with this name has registered. A
// name server that has just started does not remember its queues, and keys would move without them.
func (r *Registry) Expect(brokerName string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expected = append(r.expected, brokerName)
}

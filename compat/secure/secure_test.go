// Package secure runs every stock client, and Apogee's own, as a normal user of closed servers.
package secure

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"sync"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/sdksuite"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

const forbiddenTopic = "of-another"

func TestClosed(t *testing.T) {
	harness.ApogeeOnly(t, "has other settings for users and TLS")
	certificate, key := sdksuite.WriteCertificate(t)
	settings := startSettings(t, certificate, key)
	apps := startApps(t, settings[0].namesrv, certificate)

	// All run side by side, and those on the cluster meet for its one failover.
	var all, ready sync.WaitGroup
	killed := make(chan struct{})
	start := func(s *setting, name string, run func(t *testing.T, failover func())) {
		ready.Add(1)
		arrive := sync.OnceFunc(ready.Done)
		if !s.isCluster() {
			arrive()
		}
		all.Go(func() {
			defer arrive()
			t.Run(s.name+"/"+name, func(t *testing.T) { run(t, func() { arrive(); <-killed }) })
		})
	}
	for _, s := range settings {
		s.createTopic(t, forbiddenTopic)
		witness := ownClient(t, certificate)
		for _, a := range apps {
			start(s, a.name, func(t *testing.T, failover func()) { newTenant(t, s, a).live(witness, failover) })
		}
		start(s, "mqadmin", func(t *testing.T, failover func()) { administer(t, s, failover) })
	}
	defer all.Wait()
	defer close(killed)
	ready.Wait()
	settings[len(settings)-1].leader.Kill()
}

// A tenant is an app with a user, a topic and a group of its own in one setting.
type tenant struct {
	*testing.T
	setting *setting
	app     *app
	own     order
}

func newTenant(t *testing.T, s *setting, a *app) *tenant {
	name := s.name + "-" + regexp.MustCompile(`\W`).ReplaceAllString(a.name, "")
	n := &tenant{t, s, a, order{address: s.namesrv, tls: s.tls, user: name, password: password, topic: name, group: name, body: "-"}}
	if a.kind == grpcSDK {
		n.own.address = s.entry.GRPC()
	}
	s.createTopic(t, name)
	s.putUser(t, name, `{"password":%q,"put":[{"resource":"Topic:%s","actions":["Pub","Sub"]},{"resource":"Group:%[2]s","actions":["Sub"]},
		{"resource":"Topic:DefaultCluster_REPLY_TOPIC","actions":["Pub"]}]}`, password, name)
	return n
}

func (n *tenant) live(witness *app, failover func()) {
	n.do("consume", "-")
	n.exchange("first")
	if n.setting.isCluster() {
		failover()
		n.exchange("after")
	}
	if n.app.kind == classicJava {
		n.do("transact", "checked")
		n.do("send", "retry")
		n.do("request", "question")
		n.await("checked", "retry", "question-answered")
	}
	n.refusals()
	n.revoke(witness)
}

func (n *tenant) body(word string) string { return n.own.topic + "/" + word }

// do repeats an order until it succeeds, as a program must while its broker is away.
func (n *tenant) do(verb, word string) {
	n.Helper()
	o := n.own
	o.verb, o.body = verb, n.body(word)
	harness.Await(n.T, harness.Patience, func() error { return n.app.obey(o) })
}

func (n *tenant) await(words ...string) {
	n.Helper()
	for _, word := range words {
		harness.Await(n.T, harness.Patience, func() error { return n.app.has(n.body(word)) })
	}
}

func (n *tenant) exchange(prefix string) {
	n.Helper()
	for i := range 4 {
		n.do("send", fmt.Sprint(prefix, i))
	}
	n.await(prefix+"0", prefix+"1", prefix+"2", prefix+"3")
}

// These clients show only that they got no route, and not why.
var (
	hidesDenial        = map[string]string{"python": `failed to fetch topic`}
	hidesWrongPassword = map[string]string{
		"java-4.9.8": `No route info`, "java-5.5.1": `No route info`, "spring": `No route info`,
		"rocketmq-client-go": `route info not found`, "python": `failed to fetch topic`, "node": `Failed to fetch topic routes`,
	}
)

// A client's own retries may reach the limit on guesses.
const wrongPassword = `password is wrong|too many wrong passwords`

func (n *tenant) refusals() {
	forbidden := n.own
	forbidden.topic = forbiddenTopic
	n.refused(forbidden, "send", cmp.Or(hidesDenial[n.app.name], `may not`))

	// Wrong passwords slow their user down, so they get another.
	guess := n.own
	guess.user, guess.password = n.own.user+"-2", "not-the-password"
	n.setting.putUser(n.T, guess.user, `{"password":%q,"put":[{"resource":"Topic:%s","actions":["Pub"]}]}`, password, guess.topic)
	n.refused(guess, "send", cmp.Or(hidesWrongPassword[n.app.name], wrongPassword))
	if n.app.kind == classicJava || n.app.kind == springStarter {
		n.refused(guess, "route", wrongPassword)
	}
}

func (n *tenant) refused(o order, verb, pattern string) {
	n.Helper()
	o.verb = verb
	// A new client may ask the dead name server first, and fail for that reason.
	harness.Await(n.T, harness.Patience, func() error {
		err := n.app.obey(o)
		if err == nil {
			n.Fatalf("%s as %s to %s was allowed", verb, o.user, o.topic)
		} else if !regexp.MustCompile(pattern).MatchString(err.Error()) {
			return fmt.Errorf("%s as %s to %s gives %w; want an error like %q", verb, o.user, o.topic, err, pattern)
		}
		return nil
	})
}

// revoke takes the group away. By the time that a new consumer has started and read what was sent
// afterwards, the one that was waiting for it would have had it too.
func (n *tenant) revoke(witness *app) {
	n.setting.putUser(n.T, n.own.user, `{"remove":[{"resource":"Group:%s"}]}`, n.own.group)
	words := []string{"late0", "late1", "late2", "late3"}
	for _, word := range words {
		n.do("send", word)
	}
	o := order{"consume", n.setting.namesrv, n.setting.tls, "admin", adminPassword, n.own.topic, n.own.group + "-witness", ""}
	must(n.T, witness.obey(o))
	for _, word := range words {
		harness.Await(n.T, harness.Patience, func() error { return witness.has(n.body(word)) })
		if n.app.has(n.body(word)) == nil {
			n.Errorf("the consumer got %s after it had lost its right", word)
		}
	}
}

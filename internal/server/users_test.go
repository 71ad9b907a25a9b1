package server_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

func TestUsersAreTheSameOnEveryGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		w.closed = true
		names := w.nameServer()
		a, b := w.broker("a", "ASYNC_MASTER", 0).start(), w.broker("b", "ASYNC_MASTER", 0).start()
		w.ready(a, b)
		names.addUser("shop", "Topic:orders Pub")
		names.addUser("gone", "Topic:orders Pub")
		b.dial().as("shop").send("orders", 0, "x").OK()

		time.Sleep(3 * time.Second)
		b.kill()
		a.admin().api("DELETE /users/gone").has("unreachable.*.broker=b")
		later := w.broker("c", "ASYNC_MASTER", 0).start()
		w.ready(b.start(), later)
		time.Sleep(5 * time.Second)
		w.dial(names.at(9876)).as("shop").Call(wire.GetRoute, fields{"topic": "orders"}, nil).OK()
		for _, m := range []*machine{names, a, b, later} {
			m.kill()
		}
		for _, m := range []*machine{b, later} { // each by its own log alone
			time.Sleep(3 * time.Second)
			w.ready(m.start())
			m.dial().as("shop").send("orders", 0, "x").OK()
			want(w.t, "a deleted user's send", m.dial().as("gone").send("orders", 0, "x").Code, wire.NoPermission)
			m.kill()
		}
	})
}

func TestAClosedClusterFailsOver(t *testing.T) {
	inWorld(t, func(w *world) {
		w.closed, w.pool.Credentials = true, wire.Credentials{AccessKey: auth.Admin, SecretKey: password}
		nodes := w.mutualBackup()
		nodes[1].addUser("shop", "Topic:orders Pub,Sub", "Group:* Sub")
		follower, sdk := nodes[1].dial().as("shop"), nodes[2].sdkOf("shop")
		follower.send("orders", 0, "one").OK()
		want(w.t, "a send through a follower to another topic", follower.send("other", 0, "x").Code, wire.NoPermission)
		nodes[0].wipe()
		time.Sleep(3 * time.Second)
		follower.send("orders", 0, "two").OK()
		follower.pad("orders", 200)
		w.ready(nodes[0].start())
		sdk.send("three")
		wantBodies(w.t, nodes[0].dial().as("shop").readAll("orders", 0)[:2], "one two")

		var changing sync.WaitGroup
		for i, m := range nodes {
			changing.Go(func() {
				m.admin().api("PATCH /users/shop", fmt.Sprintf(`{"put":[{"resource":"Topic:t%d","actions":["Pub"]}]}`, i)).says(200)
			})
		}
		changing.Wait()
		nodes[0].admin().api("GET /users/shop").has("entries.*.resource=Group:* Topic:orders Topic:t0 Topic:t1 Topic:t2")
	})
}

func TestANodeWithoutTheSecretCannotJoin(t *testing.T) {
	inWorld(t, func(w *world) {
		w.closed = true
		names := w.nameServer()
		master := w.broker("a", "ASYNC_MASTER", 0).start()
		w.ready(master)
		master.dial().as(auth.Admin).send("orders", 0, "confidential").OK()
		other, open := w.broker("a", "SLAVE", 1), w.broker("b", "ASYNC_MASTER", 0)
		other.config.ClusterSecret = "another cluster's secret"
		open.config.AdminPassword, open.config.ClusterSecret, open.config.Insecure = "", "", true
		other.start()
		open.start()
		time.Sleep(10 * time.Second)
		names.admin().api("GET /cluster").has("*.name=a", "0.copies.#=1")

		socket := w.dial(master.at(10912)).Socket
		hello := `{"purpose":"calls","group":"a"}`
		_, _ = socket.Write(append([]byte{'A', 'P', 'G', 'P', byte(len(hello)), 0}, hello...))
		if n, err := socket.Read(make([]byte, 2)); err == nil {
			w.t.Errorf("the peer port answered cleartext with %d bytes", n)
		}
	})
}

func TestTheSecretIsChangedOneNodeAtATime(t *testing.T) {
	inWorld(t, func(w *world) {
		const next = "the secret that follows it"
		w.closed = true
		group := w.voters(3)
		for _, secrets := range [][2]string{{clusterSecret, next}, {next, clusterSecret}, {next, ""}} {
			for _, m := range w.machines {
				m.kill()
				m.config.ClusterSecret, m.config.ClusterSecretAlso = secrets[0], secrets[1]
				m.start()
				w.ready(w.machines...)
				for _, through := range group {
					through.dial().as(auth.Admin).send("orders", 0, "x").OK()
				}
			}
		}
		group[2].kill()
		group[2].config.ClusterSecret = clusterSecret
		group[2].start()
		time.Sleep(10 * time.Second)
		want(w.t, "a node with the old secret is ready", group[2].Ready(), false)
	})
}

func TestMqadminManagesUsers(t *testing.T) {
	inShop(t, func(s shop) {
		c := s.dial().as(auth.Admin)
		call := func(code wire.Code, body string, more ...fields) string {
			s.t.Helper()
			return string(c.Call(code, with(fields{"username": "app", "subject": "User:app"}, append(more, nil)[0]), body).OK().Body)
		}
		for range 2 { // it asks every broker
			call(wire.CreateUser, `{"password":"`+password+`","userType":"Normal"}`)
			call(wire.CreateACL, `{"policies":[{"entries":[{"resource":"Topic:orders","actions":["PUB"],"sourceIps":["10.0.0.0/24"],"decision":"Allow"}]}]}`)
		}
		want(s.t, "creating it anew", c.Call(wire.CreateUser, fields{"username": "app"}, `{"password":"something else"}`).Code, wire.IllegalOperation)
		s.dial().as("app").send("orders", 0, "x").OK()
		want(s.t, "the user", call(wire.GetUser, ""), `{"username":"app","userType":"Normal","userStatus":"enable"}`)
		want(s.t, "its ACL", call(wire.ListACLs, "", fields{"subjectFilter": "app"}),
			`[{"subject":"User:app","policies":[{"policyType":"Custom","entries":[{"resource":"Topic:orders","actions":["Pub"],"sourceIps":["10.0.0.0/24"],"decision":"Allow"}]}]}]`)
		call(wire.DeleteACL, "", fields{"resource": "Topic:orders"})
		want(s.t, "its ACL then", call(wire.GetACL, ""), "")
		call(wire.DeleteUser, "")
		call(wire.DeleteUser, "")
		want(s.t, "users named app", call(wire.ListUsers, "", fields{"filter": "app"}), "[]")
	})
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func TestTheLogSaysWhoAndNothingShowsAPassword(t *testing.T) {
	inWorld(t, func(w *world) {
		var shown lockedBuffer
		w.closed = true
		m := w.machine(server.Serve, func(c *server.Config) {
			c.Log = slog.New(slog.NewTextHandler(&shown, &slog.HandlerOptions{Level: slog.LevelDebug}))
		}).start()
		m.addUser("shop")
		admin := m.dial().as(auth.Admin)
		admin.createTopic("orders", 1)
		m.dial().as("shop").send("orders", 0, "x")
		m.dial().as(password).send("orders", 0, "x")
		for _, code := range []wire.Code{wire.CreateUser, wire.UpdateUser, wire.GetUser, wire.ListUsers, wire.GetBrokerConfig, wire.AdminCall} {
			reply := admin.Call(code, fields{"username": "shop", "call": "users"}, `{"password":"`+password+`"}`)
			fmt.Fprint(&shown, reply.Remark, string(reply.Body))
		}
		for _, body := range []string{`{"password":"` + password + `"}`, `{"password":"` + password + `","oops":1}`, `{"password":"` + password} {
			fmt.Fprint(&shown, m.admin().api("PATCH /users/shop", body).text)
		}
		fmt.Fprint(&shown, m.admin().api("GET /users").text)
		m.stop()
		text := shown.String()
		for _, line := range []string{
			`user=admin from=10.0.0.100 request="PUT /api/v1/users/shop" status=200`, `user=admin from=10.0.0.100 request="update a topic" of="topic=orders"`,
			`msg=refused user=shop from=10.0.0.100 request="code 310"`,
		} {
			want(w.t, "the log has "+line, strings.Contains(text, line), true)
		}
		if strings.Contains(text, password) || strings.Contains(text, clusterSecret) {
			w.t.Errorf("a secret is shown:\n%s", text)
		}
	})
}

func TestALoginHasLimitedAttemptsAndEnds(t *testing.T) {
	inShop(t, func(s shop) {
		s.addUser("viewer", "* Get")
		for range 10 {
			s.browser().as("viewer", "wrong").api("POST /session").says(401)
		}
		s.browser().as("viewer", password).api("POST /session").says(429)
		s.admin().api("GET /overview").has()
		time.Sleep(3 * time.Second)

		h := s.browser()
		h.client.Jar, _ = cookiejar.New(nil)
		h.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		h.call("GET /topics", "", "Accept", "text/html").says(303, "/login?next=%2Ftopics")
		for _, end := range []func(){
			func() { h.api("DELETE /session").has() },
			func() { time.Sleep(auth.SessionLife) },
			func() { s.admin().api("PATCH /users/viewer", `{"password":"another one"}`).has() },
		} {
			h.as("viewer", password).api("POST /session").has()
			h.call("GET /topics", "").says(200)
			h.api("POST /session").says(401)
			end()
			h.call("GET /topics", "").says(401)
		}
	})
}

func TestAStrangerIsNotKept(t *testing.T) {
	inShop(t, func(s shop) {
		silent, talking := s.dial(), s.dial()
		talking.send("orders", 0, "x")
		began := time.Now()
		silent.AwaitClose()
		talking.AwaitClose()
		want(s.t, "it took at most 20 s", time.Since(began) <= 20*time.Second, true)
		s.dial().as("shop").send("orders", 0, strings.Repeat("x", 4<<20)).OK()
	})
}

func TestQuotasSlowTheSenderAndNobodyElse(t *testing.T) {
	for _, quota := range []string{`/users/shop {"sendRate":100}`, `/topics/orders {"attributes":{"send.rate":"100"}}`} {
		t.Run(quota, func(t *testing.T) {
			inShop(t, func(s shop) {
				path, body, _ := strings.Cut(quota, " ")
				s.admin().api("PATCH "+path, body).has()
				began, frames, opaques := time.Now(), []byte(nil), []int32(nil)
				for range 600 {
					frame, opaque := s.owner.Encode(wire.SendMessageV2, sendFields("orders", 0), "x")
					frames, opaques = append(frames, frame...), append(opaques, opaque)
				}
				go s.owner.Socket.Write(frames) //nolint:errcheck // the answers tell
				s.dial().as("rival").pad("rival", 200)
				want(s.t, "the rival was not held up", time.Since(began) < time.Second, true)
				for _, opaque := range opaques {
					s.owner.Await(opaque).OK()
				}
				want(s.t, "seconds for 600 sends", time.Since(began).Round(time.Second), 5*time.Second)

				began = time.Now()
				s.sdkOf("shop").send(strings.Repeat("x ", 200))
				want(s.t, "seconds for an SDK's 200", time.Since(began).Round(time.Second), 2*time.Second)
			})
		})
	}
}

func TestAServerSaysHowToCloseIt(t *testing.T) {
	for saying, option := range map[string]func(*server.Config){
		"APOGEE_ADMIN_PASSWORD, and": func(c *server.Config) { c.Host = "0.0.0.0" },
		"remove one or the other":    func(c *server.Config) { c.AdminPassword, c.Insecure = password, true },
		"7 to 256 bytes":             func(c *server.Config) { c.AdminPassword = "short" },
		"must have at least":         func(c *server.Config) { c.ClusterSecret, c.ClusterSecretAlso = clusterSecret, "short" },
		"only for changing":          func(c *server.Config) { c.ClusterSecretAlso = clusterSecret },
		"at least 16 bytes":          func(c *server.Config) { c.ClusterSecret = "short" },
		"same APOGEE_CLUSTER_SECRET": func(c *server.Config) { c.AdminPassword, c.Role = password, server.NameServer },
	} {
		c := testConfig(t)
		option(&c)
		if _, err := server.Start(c); err == nil || !strings.Contains(err.Error(), saying) {
			t.Errorf("got %v, want %q", err, saying)
		}
	}
	b := start(t, closed)
	b.browser().as(auth.Admin, password).api("PUT /users/shop", `{"password":"`+password+`"}`).has()
	b.stop()
	b.config.AdminPassword = ""
	if _, err := server.Start(b.config); err == nil || !strings.Contains(err.Error(), "has users") {
		t.Errorf("a start with the password forgotten: %v", err)
	}
	b.config.Insecure = true
	b.open()
	b.dial().send("orders", 0, "x").OK()
}

func TestAClosedNodeWithNoClientsStopsAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.closed, w.pool.Credentials = true, wire.Credentials{AccessKey: auth.Admin, SecretKey: password}
		nodes := w.mutualBackup()
		time.Sleep(5 * time.Second) // in which the nodes ask each other for users
		if d := took(nodes[0].stop); d > 5*time.Second {
			w.t.Errorf("it took %s", d)
		}
	})
}

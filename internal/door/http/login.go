package http

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/secure"
)

const (
	// LoginPath is the console's one page for those who have not logged in.
	LoginPath     = "/login"
	sessionCookie = "apogee-session"
	sessionPath   = "/session"
)

type channelKey struct{}

// ConnContext is for an http.Server whose listener is from [secure.Ports.Listener].
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, channelKey{}, conn)
}

func channelOf(ctx context.Context) secure.Channel {
	if conn, ok := ctx.Value(channelKey{}).(*secure.Late); ok {
		return conn.Channel()
	}
	return secure.Clear
}

func fail(w http.ResponseWriter, err error) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(StatusOf(err))
	_ = huma.DefaultJSONFormat.Marshal(w, problem(err)) // the caller has gone
}

func isOpenToAll(r *http.Request) bool {
	path := r.URL.EscapedPath()
	return r.Method == http.MethodGet && (path == LoginPath || strings.HasPrefix(path, "/static/")) || r.Method == http.MethodDelete && path == Prefix+sessionPath
}

// authenticated gives a request's context its caller.
func authenticated(next http.Handler, ports *secure.Ports, guard *auth.Guard) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := ports.Check(channelOf(r.Context())); err != nil {
			http.Error(w, "this server requires TLS; use https://", http.StatusForbidden)
			return
		} else if guard == nil || isOpenToAll(r) {
			next.ServeHTTP(w, r)
			return
		}
		at, _ := netip.ParseAddrPort(r.RemoteAddr) // it is TCP's
		from := at.Addr().Unmap().WithZone("")
		caller, name, err := admit(guard, r, from)
		if err == nil {
			w.Header().Del("Connection")
			ctx, cancel := context.WithCancel(caller.With(r.Context()))
			defer cancel()
			defer context.AfterFunc(caller.Valid(), cancel)()
			next.ServeHTTP(w, r.WithContext(ctx))
			return
		}
		guard.LogRefusal(name, from, describe(r), err)
		if r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html") && !strings.HasPrefix(r.URL.Path, "/api/") {
			http.Redirect(w, r, LoginPath+"?"+url.Values{"next": {r.URL.RequestURI()}}.Encode(), http.StatusSeeOther)
			return
		} else if refusal.KindOf(err) == refusal.Unauthenticated {
			// A browser answers a challenge for Basic with a dialog of its own.
			scheme := "Basic"
			if strings.HasPrefix(r.UserAgent(), "Mozilla/") {
				scheme = "Session"
			}
			w.Header().Set("WWW-Authenticate", scheme+` realm="Apogee", charset="UTF-8"`)
		}
		fail(w, err)
	})
}

func describe(r *http.Request) string { return r.Method + " " + r.URL.Path[:min(len(r.URL.Path), 300)] }

func admit(guard *auth.Guard, r *http.Request, from netip.Addr) (_ *auth.Caller, name string, _ error) {
	if name, password, given := r.BasicAuth(); given {
		caller, err := guard.Admit(name, from, auth.Password(password))
		return caller, name, err
	} else if r.URL.Path == Prefix+sessionPath { // what expires may not be exchanged for more time
		return nil, "", auth.ErrAnonymous
	} else if header := r.Header.Get("Authorization"); strings.HasPrefix(header, auth.Scheme) {
		return guard.AdmitDate(r.Header.Get(auth.DateHeader), header, from, nil)
	} else if cookie, err := r.Cookie(sessionCookie); err == nil {
		return guard.AdmitSession(cookie.Value, from)
	}
	return nil, "", refusal.Unauthenticated.Errorf("this server needs credentials; use curl -u NAME, or for apogee set APOGEE_ACCESS_KEY and APOGEE_SECRET_KEY")
}

type withCookie struct {
	Cookie http.Cookie `header:"Set-Cookie"`
}

func sessionOf(ctx context.Context, token string, seconds int) *withCookie {
	return &withCookie{http.Cookie{
		Name: sessionCookie, Value: token, MaxAge: seconds, Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: channelOf(ctx) != secure.Clear,
	}}
}

func (a *api) sessions() {
	register(a, operation("POST "+sessionPath, "logIn", "Exchange a password, given as for any call, for a cookie that lasts 12 hours"), func(ctx context.Context, _ *struct{}) (*withCookie, error) {
		caller := auth.CallerOf(ctx)
		if caller == nil {
			return nil, problem(refusal.Unsupported.Errorf("this server is open to all, so it has no login"))
		}
		return sessionOf(ctx, caller.NewSession(), int(auth.SessionLife.Seconds())), nil
	})
	register(a, operation("DELETE "+sessionPath, "logOut", "Have the browser forget that cookie"), func(ctx context.Context, _ *struct{}) (*withCookie, error) {
		return sessionOf(ctx, "", -1), nil
	})
}

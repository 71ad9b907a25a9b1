// Package http is the door for browsers, probes and scripts.
package http

import (
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"net/url"
	"strings"
	"sync"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/secure"
)

// Options are what the door serves.
type Options struct {
	// Ready reports whether clients can be served.
	Ready   func() bool
	Cluster *operate.Cluster
	Ports   *secure.Ports
	// Each of these is called once, when it is first asked for.
	Metrics, Console func() http.Handler
	// Name is the one host name, but for localhost, by which a connection from this machine may call it.
	Name string
}

// Handler serves /healthz, the console, the API, the metrics and the profiles.
func Handler(o Options) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", only(Reads, lazily(o.Console)))
	mux.Handle("/api/", lazily(func() http.Handler {
		handler, _ := NewAPI(o.Cluster)
		return handler
	}))
	mux.Handle("GET /metrics", only(Reads, lazily(o.Metrics)))
	for path, serve := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "symbol": pprof.Symbol, "trace": pprof.Trace} {
		mux.Handle("/debug/pprof/"+path, only((*auth.Caller).AsSuper, forThisMachine(serve)))
	}
	guarded := sameOrigin(authenticated(mux, o.Ports, o.Cluster.Guard), o.Name)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if o.Cluster.Guard != nil { // until it is admitted, so that strangers hold none of the port's few
			w.Header().Set("Connection", "close")
		}
		switch {
		case r.URL.Path != "/healthz": // which probes call by any name
			guarded.ServeHTTP(w, r)
		case o.Ready():
			_, _ = io.WriteString(w, "ok\n")
		default:
			http.Error(w, "starting or stopping", http.StatusServiceUnavailable)
		}
	})
}

// lazily spares a broker that nobody looks at the time and the memory.
func lazily(build func() http.Handler) http.Handler {
	handler := sync.OnceValue(build)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler().ServeHTTP(w, r) })
}

func isLoopback(address string) bool {
	at, err := netip.ParseAddrPort(address)
	return err == nil && at.Addr().Unmap().IsLoopback()
}

// sameOrigin keeps other sites' pages out. Browsers say where a request comes from. That does not
// cover a site whose own name has been made to point at this machine, so names are checked too.
func sameOrigin(next http.Handler, ownName string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := strings.ToLower((&url.URL{Host: r.Host}).Hostname())
		_, notIP := netip.ParseAddr(name)
		local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
		followsLink := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" && !strings.HasPrefix(r.URL.Path, "/debug/")
		foreign := site != "" && site != "same-origin" && site != "none" && !followsLink
		if site == "" && origin != "" { // an older browser, or one that does not trust the address
			from, err := url.Parse(origin)
			foreign = err != nil || !strings.EqualFold(from.Host, r.Host)
		}
		h := w.Header()
		h.Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'")
		h.Set("X-Content-Type-Options", "nosniff")
		switch {
		case local != nil && isLoopback(local.String()) && notIP != nil && name != "localhost" && !strings.EqualFold(name, ownName):
			http.Error(w, "on loopback, Apogee answers only to localhost, an IP or its --advertise name; have a proxy send one of those as Host", http.StatusForbidden)
		case foreign:
			http.Error(w, "a page from another origin may not use Apogee", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// forThisMachine stands in for a login on an open server.
func forThisMachine(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if auth.CallerOf(r.Context()) == nil && (!isLoopback(r.RemoteAddr) || r.Header.Get("X-Forwarded-For")+r.Header.Get("Forwarded") != "") {
			http.Error(w, "profiles are served only to this machine; use ssh -L or kubectl port-forward", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

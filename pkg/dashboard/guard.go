package dashboard

import (
	"crypto/subtle"
	"net/http"
	"net/url"
)

// contentPolicy lets the page load only its own files, and has the browser
// refuse to turn any string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// guard keeps other sites out, also one whose name resolves to loopback.
func guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")

		// Any port will do: an SSH tunnel may use another.
		host, origin := (&url.URL{Host: r.Host}).Hostname(), r.Header.Get("Origin")
		switch {
		case host != "127.0.0.1" && host != "localhost":
			writeJSON(w, http.StatusForbidden, outcome{Error: "The dashboard answers only as 127.0.0.1 or localhost."})
		case origin != "" && origin != "http://"+r.Host:
			writeJSON(w, http.StatusForbidden, outcome{Error: "The dashboard answers no other site."})
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// requireKey keeps other local users out. The key is not a cookie, because a
// browser gives cookies to every port of a host.
func requireKey(key string, next http.Handler) http.Handler {
	want := []byte("Bearer " + key)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), want) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeJSON(w, http.StatusUnauthorized, outcome{Error: "Open the link that 'controlplane ui' printed; each run has a new one."})
			return
		}
		next.ServeHTTP(w, r)
	})
}

package tunnel

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Both lists name what may pass, so that a header which nobody thought of does not.

func requestHeaders(from http.Header) http.Header {
	header := only(from,
		"Accept", "Accept-Encoding", "Content-Type", "Content-Encoding", "If-None-Match", "If-Modified-Since", "Range",
		"User-Agent", "Kubectl-Command", "Kubectl-Session", "Audit-Id",
		"Connection", "Upgrade", "X-Stream-Protocol-Version", "Sec-Websocket-Key", "Sec-Websocket-Version", "Sec-Websocket-Extensions")
	// A browser sends its token as one of the protocols.
	var protocols []string
	for _, value := range from.Values("Sec-Websocket-Protocol") {
		for name := range strings.SplitSeq(value, ",") {
			if name = strings.TrimSpace(name); !strings.Contains(strings.ToLower(name), "bearer.authorization.k8s.io") {
				protocols = append(protocols, name)
			}
		}
	}
	if len(protocols) > 0 {
		header.Set("Sec-Websocket-Protocol", strings.Join(protocols, ", "))
	}
	return header
}

func responseHeaders(from http.Header) http.Header {
	header := only(from,
		"Content-Length", "Content-Encoding", "Content-Range", "Etag", "Last-Modified", "Vary", "Warning", "Retry-After",
		"Connection", "Upgrade", "X-Stream-Protocol-Version", "X-Accepted-Stream-Protocol-Versions",
		"Sec-Websocket-Accept", "Sec-Websocket-Protocol", "Sec-Websocket-Extensions")
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	return header
}

func only(from http.Header, names ...string) http.Header {
	header := http.Header{}
	for _, name := range names {
		if values := from[name]; values != nil {
			header[name] = values
		}
	}
	return header
}

// inertType turns whatever a browser might render or run into text. A browser
// takes the last of a list of types.
func inertType(contentType string) string {
	mediaType, _, _ := strings.Cut(contentType, ";")
	switch mediaType {
	case "application/json", "application/yaml", "application/cbor", "application/cbor-seq", "application/octet-stream",
		"application/vnd.kubernetes.protobuf", "application/vnd.google.protobuf", "application/openmetrics-text", "text/plain",
		"application/com.github.proto-openapi.spec.v2.v1.0+protobuf", "application/com.github.proto-openapi.spec.v3.v1.0+protobuf":
		if !strings.Contains(contentType, ",") {
			return contentType
		}
	}
	return "text/plain; charset=utf-8"
}

// confine returns a cluster's reply as the caller may see it. A redirect may lead
// only to the same cluster, since a client follows it with its hub credentials.
func confine(reply *http.Response, cluster string) (*http.Response, error) {
	// A new value leaves the trailers behind, which the body writes into the old one.
	confined := &http.Response{
		ProtoMajor: 1, ProtoMinor: 1, StatusCode: reply.StatusCode, Header: responseHeaders(reply.Header),
		Body: reply.Body, ContentLength: reply.ContentLength, Request: reply.Request,
	}
	// A client's cache would put the type of a 304 in place of the one that it has.
	if reply.StatusCode != http.StatusNotModified {
		confined.Header.Set("Content-Type", inertType(reply.Header.Get("Content-Type")))
	}
	location := reply.Header.Get("Location")
	if location == "" || reply.StatusCode/100 != 3 {
		return confined, nil
	}
	target, err := url.Parse(location)
	if err != nil || target.Scheme != "" || target.Host != "" || !plainPath(target.Path) {
		return nil, errRedirect
	}
	confined.Header.Set("Location", (&url.URL{Path: PathPrefix + cluster + target.Path, RawQuery: target.RawQuery}).String())
	return confined, nil
}

var errRedirect = errors.New("it answered with a redirect that leads outside its API, which the hub does not pass on")

// plainPath reports whether a path stays below whatever is put before it.
func plainPath(path string) bool {
	segments := strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '\\' })
	return strings.HasPrefix(path, "/") && !slices.Contains(segments, "..") && !slices.Contains(segments, ".")
}

// fitsHeader reports whether a name arrives as it was sent, and not as another's.
func fitsHeader(name string) bool {
	return name != "" && name == strings.TrimSpace(name) && !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == 0x7f })
}

package config

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const cleanFile = `dataDirectory: /data
apiserver:
  externalHostname: hub.example.com
  port: 443
etcd:
  mode: external
  servers:
  - https://etcd:2379
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := File{
		DataDirectory: "/data",
		APIServer:     APIServer{ExternalHostname: "hub.example.com", Port: 443},
		Etcd:          Etcd{Mode: "external", Servers: []string{"https://etcd:2379"}},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cleanFile)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":           cleanFile,
		"CRLF":            strings.ReplaceAll(cleanFile, "\n", "\r\n"),
		"BOM":             "\ufeff" + cleanFile,
		"UTF-16":          utf16,
		"empty documents": "---\n# settings\n---\n" + cleanFile + "---\n",
		"empty values":    cleanFile + "  caFile:\n  prefix: \"\"\naggregator:\n",
	} {
		got, err := Parse([]byte(text))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
	if got, err := Parse([]byte("# nothing yet\n")); err != nil || !cmp.Equal(got, File{}) {
		t.Errorf("a file of comments gave %+v, %v", got, err)
	}
}

func TestErrorsNameTheKey(t *testing.T) {
	for text, want := range map[string]string{
		"apiserver: {externalHostName: a}":              `"apiserver.externalHostName"`,
		"apiserver: {port: '443'}":                      "apiserver.port: must be a whole number",
		"apiserver: {port: 70000}":                      "apiserver.port",
		"apiserver: {caFile: ca.crt}":                   "apiserver.caKeyFile: Required",
		"apiserver: {caKeyFile: ca.key}":                "apiserver.caFile: Required",
		"apiserver: {externalHostname: 'http://a'}":     "apiserver.externalHostname",
		"etcd: {mode: externl}":                         "etcd.mode",
		"etcd: {mode: external}":                        "etcd.servers: Required",
		"etcd: {mode: external, servers: 'https://a'}":  "etcd.servers: must be a list",
		"etcd: {mode: external, servers: ['a:2379']}":   "etcd.servers[0]",
		"aggregator: {proxyClientCertFile: a}":          "aggregator.proxyClientKeyFile",
		"dataDirectory: a\ndataDirectory: b":            `"dataDirectory" already set`,
		"dataDirectory: a\n---\netcd: {mode: external}": "more than one YAML document",
		"- a": "must be a set of keys",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"Hub.Example.com.":             "https://hub.example.com:9443",
		"hub:8443":                     "https://hub:8443",
		"https://hub.example.com/":     "https://hub.example.com",
		"https://hub.example.com:8443": "https://hub.example.com:8443",
		"192.0.2.1":                    "https://192.0.2.1:9443",
		"2001:db8::1":                  "https://[2001:db8::1]:9443",
		"[2001:db8::1]:443":            "https://[2001:db8::1]",
	} {
		address, err := ParseAddress(text)
		if got := address.WithDefaultPort(DefaultPort).URL(); err != nil || got != want {
			t.Errorf("%q gave %s, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "http://hub", "hub/path", "me@hub", "hub:0", "hub:99999", "a b", "*.example.com", "0.0.0.0", "::"} {
		if address, err := ParseAddress(text); err == nil {
			t.Errorf("%q was taken for %+v", text, address)
		}
	}
}

func TestAddressSurvivesItsURL(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		hosts := []string{fmt.Sprintf("h%d.example.com", random.IntN(99)), fmt.Sprintf("192.0.2.%d", random.IntN(256)), fmt.Sprintf("2001:db8::%x", 1+random.IntN(999))}
		ports := []int{443, 1 + random.IntN(65535)}
		want := Address{Host: hosts[random.IntN(3)], Port: ports[random.IntN(2)]}
		if got, err := ParseAddress(want.URL()); err != nil || got != want {
			t.Fatalf("%s gave %+v, %v", want.URL(), got, err)
		}
	}
}

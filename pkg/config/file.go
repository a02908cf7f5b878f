// Package config holds the hub's settings: the ocmconfig.yaml format, external
// addresses, feature gates and the data directory's layout.
package config

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// FileName is the settings file in the configuration directory.
const FileName = "ocmconfig.yaml"

// DefaultPort is the port that a hub listens on unless told otherwise.
const DefaultPort = 9443

// File is the content of ocmconfig.yaml. An empty value means the default.
type File struct {
	DataDirectory DataDir    `json:"dataDirectory"`
	APIServer     APIServer  `json:"apiserver"`
	Etcd          Etcd       `json:"etcd"`
	Aggregator    Aggregator `json:"aggregator"`
}

// APIServer says how clients reach and verify the hub.
type APIServer struct {
	ExternalHostname string `json:"externalHostname"`
	// Port is the port to listen on; in a pod, only the one to advertise.
	Port      int    `json:"port"`
	CAFile    string `json:"caFile"`
	CAKeyFile string `json:"caKeyFile"`
}

// Etcd chooses the database.
type Etcd struct {
	Mode     string   `json:"mode"`
	Servers  []string `json:"servers"`
	Prefix   string   `json:"prefix"`
	CAFile   string   `json:"caFile"`
	CertFile string   `json:"certFile"`
	KeyFile  string   `json:"keyFile"`
}

// External reports whether the hub uses an etcd cluster outside its process.
func (e Etcd) External() bool { return e.Mode == "external" }

// KeyPrefix returns the prefix of every key that the hub stores.
func (e Etcd) KeyPrefix() string {
	if prefix := strings.Trim(e.Prefix, "/"); e.External() && prefix != "" {
		return "/" + prefix
	}
	return "/registry"
}

// Aggregator is the hub's identity towards aggregated API servers.
type Aggregator struct {
	ProxyClientCertFile             string   `json:"proxyClientCertFile"`
	ProxyClientKeyFile              string   `json:"proxyClientKeyFile"`
	RequestHeaderClientCAFile       string   `json:"requestheaderClientCAFile"`
	RequestHeaderUsernameHeaders    []string `json:"requestheaderUsernameHeaders"`
	RequestHeaderGroupHeaders       []string `json:"requestheaderGroupHeaders"`
	RequestHeaderExtraHeadersPrefix []string `json:"requestheaderExtraHeadersPrefix"`
	RequestHeaderAllowedNames       []string `json:"requestheaderAllowedNames"`
}

// Load reads ocmconfig.yaml from dir.
func Load(dir string) (File, error) {
	path := filepath.Join(dir, FileName)
	text, err := os.ReadFile(path)
	if err != nil {
		return File{}, fmt.Errorf("--controlplane-config-dir must name a directory that holds %s: %w", FileName, err)
	}
	file, err := Parse(text)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// Parse reads and validates the text of ocmconfig.yaml. Errors name the key.
func Parse(text []byte) (File, error) {
	document, err := singleDocument(text)
	if err != nil {
		return File{}, err
	}
	asJSON, err := yaml.YAMLToJSONStrict(document)
	if err != nil {
		return File{}, err
	}
	var file File
	unknown, err := strictjson.UnmarshalStrict(asJSON, &file)
	if err != nil {
		return File{}, explainType(err)
	}
	if len(unknown) > 0 {
		return File{}, fmt.Errorf("%w; check its spelling, case and indentation", errors.Join(unknown...))
	}
	return file, file.Validate()
}

// Validate reports every value that cannot work.
func (f File) Validate() error {
	var errs field.ErrorList
	api, etcd, aggregator := field.NewPath("apiserver"), field.NewPath("etcd"), field.NewPath("aggregator")

	if name := f.APIServer.ExternalHostname; name != "" {
		if _, err := ParseAddress(name); err != nil {
			errs = append(errs, field.Invalid(api.Child("externalHostname"), name, err.Error()))
		}
	}
	if port := f.APIServer.Port; port < 0 || port > 65535 {
		errs = append(errs, field.Invalid(api.Child("port"), port, "must be from 1 to 65535"))
	}
	errs = append(errs, both(api, "caFile", f.APIServer.CAFile, "caKeyFile", f.APIServer.CAKeyFile)...)

	switch f.Etcd.Mode {
	case "", "embed":
	case "external":
		if len(f.Etcd.Servers) == 0 {
			errs = append(errs, field.Required(etcd.Child("servers"), "mode external needs the URLs of the members"))
		}
		for i, server := range f.Etcd.Servers {
			if u, err := url.Parse(server); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
				errs = append(errs, field.Invalid(etcd.Child("servers").Index(i), server, "must be a URL such as https://etcd.example.com:2379"))
			}
		}
		errs = append(errs, both(etcd, "certFile", f.Etcd.CertFile, "keyFile", f.Etcd.KeyFile)...)
	default:
		errs = append(errs, field.NotSupported(etcd.Child("mode"), f.Etcd.Mode, []string{"embed", "external"}))
	}

	errs = append(errs, both(aggregator, "proxyClientCertFile", f.Aggregator.ProxyClientCertFile, "proxyClientKeyFile", f.Aggregator.ProxyClientKeyFile)...)
	return errs.ToAggregate()
}

// Warnings lists the keys that are set but have no effect.
func (f File) Warnings() []string {
	e := f.Etcd
	if !e.External() && (len(e.Servers) > 0 || e.Prefix != "" || e.CAFile != "" || e.CertFile != "" || e.KeyFile != "") {
		return []string{"etcd.servers, etcd.prefix and the etcd TLS files have no effect unless etcd.mode is external"}
	}
	return nil
}

func both(parent *field.Path, firstKey, first, secondKey, second string) field.ErrorList {
	switch {
	case first != "" && second == "":
		return field.ErrorList{field.Required(parent.Child(secondKey), "set it too, or remove "+firstKey)}
	case first == "" && second != "":
		return field.ErrorList{field.Required(parent.Child(firstKey), "set it too, or remove "+secondKey)}
	}
	return nil
}

// Package version reports what this build is.
package version

import (
	"runtime"
	"runtime/debug"
)

// Release is the version of this source tree. The Makefile reads it to name
// images and archives, so that a plain `go build` agrees with them.
const Release = "0.1.0"

// Info describes the running binary.
type Info struct {
	Version    string `json:"version"`
	Commit     string `json:"commit,omitempty"`
	Kubernetes string `json:"kubernetes"`
	OCMAPI     string `json:"ocmAPI"`
	Go         string `json:"go"`
	Platform   string `json:"platform"`
}

// Get reads the build information that the Go linker recorded.
func Get() Info {
	info := Info{Version: Release, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	build, ok := debug.ReadBuildInfo()
	if !ok {
		return info
	}
	for _, dep := range build.Deps {
		switch dep.Path {
		case "k8s.io/kubernetes":
			info.Kubernetes = dep.Version
		case "open-cluster-management.io/api":
			info.OCMAPI = dep.Version
		}
	}
	for _, setting := range build.Settings {
		if setting.Key == "vcs.revision" {
			info.Commit = setting.Value
		}
	}
	return info
}

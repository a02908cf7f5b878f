//go:build modules

// Package modules keeps two Kubernetes staging modules in go.mod. Kubernetes
// requires them at v0.0.0, so `go list -m all` fails once tidy drops our pins.
package modules

import (
	_ "k8s.io/cri-streaming/pkg/streaming"
	_ "k8s.io/sample-apiserver/pkg/apis/wardle"
)

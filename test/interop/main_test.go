//go:build interop

// Package interop tests our hub and agent against stock Open Cluster Management.
package interop

import (
	"testing"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

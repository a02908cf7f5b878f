// Package e2e tests the built binary against real kubectl and real spokes, a
// file per behaviour.
package e2e

import (
	"testing"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

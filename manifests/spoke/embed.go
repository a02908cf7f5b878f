// Package spoke embeds the CRDs that an agent installs in its cluster.
// hack/sync-spoke-crds.sh copies them from the OCM API module.
package spoke

import "embed"

// CRDs holds one JSON file for each CRD.
//
//go:embed *.json
var CRDs embed.FS

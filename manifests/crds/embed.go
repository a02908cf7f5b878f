// Package crds embeds the hub's CustomResourceDefinitions, which
// hack/sync-crds.sh copies from the open-cluster-management.io/api module.
package crds

import "embed"

// Files holds one JSON file per CRD.
//
//go:embed *.json
var Files embed.FS

// Package ecosystem embeds the hub's CustomResourceDefinitions that OCM's API
// module does not provide. They are kept by hand, with the types in pkg/apis.
package ecosystem

import "embed"

// Files holds one YAML file per CRD.
//
//go:embed *.yaml
var Files embed.FS

// Package agentchart embeds the agent's Helm chart, which `controlplane join`
// installs too. The templates may call only the functions that pkg/install offers.
package agentchart

import "embed"

// Files holds the chart's default values and its templates.
//
//go:embed values.yaml templates/*.yaml templates/_helpers.tpl
var Files embed.FS

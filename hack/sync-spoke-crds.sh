#!/usr/bin/env bash
# Copies the CRDs that an agent installs from the OCM API module that go.mod pins
# into manifests/spoke.
set -euo pipefail
cd "$(dirname "$0")/.."

go mod download open-cluster-management.io/api
api=$(go list -m -f '{{.Dir}}' open-cluster-management.io/api)

rm -f manifests/spoke/*.json
go run ./hack/synccrds manifests/spoke \
  "$api"/work/v1/*_appliedmanifestworks.crd.yaml \
  "$api"/cluster/v1alpha1/*_clusterclaims.crd.yaml

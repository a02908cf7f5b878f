#!/usr/bin/env bash
# Copies the hub's CRDs from the OCM API module that go.mod pins into manifests/crds.
set -euo pipefail
cd "$(dirname "$0")/.."

go mod download open-cluster-management.io/api
api=$(go list -m -f '{{.Dir}}' open-cluster-management.io/api)

rm -f manifests/crds/*.json
# addon/v1beta1 holds both versions of the add-on kinds.
go run ./hack/synccrds manifests/crds \
  "$api"/addon/v1beta1/*.crd.yaml \
  "$api"/cluster/{v1,v1beta1,v1beta2}/*.crd.yaml \
  "$api"/cluster/v1alpha1/*_addonplacementscores.crd.yaml \
  "$api"/work/v1/*_manifestworks.crd.yaml \
  "$api"/work/v1alpha1/*.crd.yaml

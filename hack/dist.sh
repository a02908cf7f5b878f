#!/usr/bin/env bash
# Writes release archives, chart packages and their checksums to dist/.
# usage: hack/dist.sh VERSION OS/ARCH...
set -euo pipefail
cd "$(dirname "$0")/.."
version=$1
shift

command -v helm >/dev/null || { echo "helm packages the charts: install it first" >&2; exit 1; }
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -rf dist
mkdir dist

for chart in charts/*/Chart.yaml; do
  helm package "${chart%/*}" --version "$version" --app-version "$version" --destination dist
done

for platform; do
  name=controlplane_${version}_${platform/\//_}
  CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
    go build -ldflags='-s -w' -o "$stage/$name/controlplane" ./cmd/controlplane
  cp LICENSE NOTICE README.md "$stage/$name"
  tar -C "$stage" -czf "dist/$name.tar.gz" "$name"
  echo "Wrote dist/$name.tar.gz"
done

sha256=(sha256sum)
command -v sha256sum >/dev/null || sha256=(shasum -a 256)
cd dist
"${sha256[@]}" -- *.tar.gz *.tgz >checksums.txt

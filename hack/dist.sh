#!/usr/bin/env bash
# Builds a static Linux archive for each architecture into dist/. One commit and Go version always give the same bytes.
# Usage: hack/dist.sh VERSION ARCH...   An empty VERSION is taken from git.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1:-$(git describe --tags --always --dirty 2>/dev/null || true)}
shift
if [[ ! $version =~ ^[A-Za-z0-9][A-Za-z0-9.+-]*$ ]]; then
	echo "Cannot use \"$version\" as the version. Give one, as in: make dist VERSION=v1.2.3" >&2
	exit 1
fi
stamp=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/dist"
for arch; do
	name=certshift_${version}_linux_$arch
	mkdir "$stage/$name"
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -buildvcs=false \
		-ldflags "-s -w -X main.release=$version" -o "$stage/$name/certshift" ./cmd/certshift
	cp LICENSE README.md "$stage/$name"
	tar --create --directory "$stage" --sort name --owner 0 --group 0 --numeric-owner --mode u=rwX,go=rX --mtime "@$stamp" "$name" |
		gzip --no-name >"$stage/dist/$name.tar.gz"
done
(cd "$stage/dist" && sha256sum -- *.tar.gz >SHA256SUMS)

rm -rf dist
mv "$stage/dist" dist
cat dist/SHA256SUMS

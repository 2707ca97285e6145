# shellcheck shell=bash
# What every step of a release knows. The steps write to dist/ in the working directory.
# macOS runs this too, with bash 3.2.
set -euo pipefail

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
TAG=${GITHUB_REF_NAME:?set it to the tag}
VERSION=${TAG#v}
: "${GITHUB_REPOSITORY:?set it to OWNER/REPOSITORY}"
# An owner's name can have capitals, and an image's cannot.
REGISTRY=${REGISTRY:-ghcr.io/$(tr '[:upper:]' '[:lower:]' <<<"${GITHUB_REPOSITORY%/*}")}
REGISTRY=${REGISTRY%/}
# shellcheck disable=SC2034 # The steps use these.
IMAGE=$REGISTRY/nodetend CHARTS=oci://$REGISTRY/charts

WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT

die() {
  echo "release: $*" >&2
  exit 1
}

# EMULATOR names the program that runs a binary of another architecture.
run() { ${EMULATOR:+"$EMULATOR"} "$@"; }

try_binary() { # BINARY
  local found
  found=$(run "$1" --version)
  [[ $found == "nodetend $VERSION" ]] || die "the tag is $TAG, but the binary is $found"
  run "$1" check --from "$REPO/examples/healthy.json" >/dev/null
}

# Packs what is in $WORK.
archive() { # NAME
  mkdir -p dist
  # Without COPYFILE_DISABLE, the tar of macOS adds a file of attributes for each file.
  (cd "$WORK" && COPYFILE_DISABLE=1 tar -czf - -- *) >"dist/$1.tar.gz"
}

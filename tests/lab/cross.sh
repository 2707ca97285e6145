# shellcheck shell=bash
# Builds for the platforms of a release that this machine is not.

cmd_build-arm64() {
  private_store build-arm64
  rustup --quiet target add aarch64-unknown-linux-gnu
  once qemu-user debian bookworm extract qemu-user-static
  once builder-arm64 debian bookworm essential gcc,libc6-dev,gcc-aarch64-linux-gnu,libc6-dev-arm64-cross
  image_from_dockerfile builder-arm64 arm64 --env CARGO_BUILD_TARGET=aarch64-unknown-linux-gnu \
    --env CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
  keep_image agent-arm64 arm64
}

zig_compiler() { # VERSION DIR
  if command -v micromamba >/dev/null; then
    micromamba create -qy -p "$2" -c conda-forge "zig=$1"
  else
    type zig >/dev/null || die "install zig, or micromamba, which fetches it"
  fi
}

# Nothing is linked: that needs Apple's frameworks.
cmd_check-macos() {
  rustup --quiet target add aarch64-apple-darwin x86_64-apple-darwin
  mkdir -p "$CACHE"
  once zig zig_compiler 0.15
  PATH=$PATH:$CACHE/zig/bin ZIG_GLOBAL_CACHE_DIR=$CACHE/zig/cache TARGET_CC=$HERE/zig-cc TARGET_AR='zig ar' \
    cargo check --locked --manifest-path "$REPO/Cargo.toml" --package nodetend \
    --target aarch64-apple-darwin --target x86_64-apple-darwin
}

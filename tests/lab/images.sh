# shellcheck shell=bash
# Container images: the agent's, and small busybox ones for workloads.

cmd_archive() { # NAME [MIB]
  local d tool
  d=$(mktemp -d -p "$RUN")
  mkdir -p "$d/fs/bin"
  cp "$CACHE/debian12/bin/busybox" "$d/fs/bin/"
  for tool in sh sleep ping dd cat chroot yes head mkdir touch seq; do ln -s busybox "$d/fs/bin/$tool"; done
  echo "$1" >"$d/fs/name"
  head -c "${2:-0}M" /dev/urandom >"$d/fs/ballast"
  tar -C "$d/fs" -cf "$d/layer.tar" .
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/bin"],"Cmd":["sh","-c","%s"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" 'trap exit TERM; sleep 1000000 & wait' "$(sha256sum "$d/layer.tar" | cut -d' ' -f1)" >"$d/config.json"
  printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "lab.test/$1:1" >"$d/manifest.json"
  tar -C "$d" -cf - manifest.json config.json layer.tar
  rm -rf "$d"
}

publish() { # SOURCE NAME
  skopeo --tmpdir "$RUN" copy -q --dest-tls-verify=false "$1" "docker://$HUB:5000/$2:1"
}

cmd_push() { # NAME [MIB]
  cmd_archive "$@" >"$RUN/push.$$.tar"
  publish "docker-archive:$RUN/push.$$.tar" "$1"
  rm "$RUN/push.$$.tar"
}

lab_buildah() { buildah --root "$CACHE/buildah/root" --runroot "$CACHE/buildah/run" "$@"; }

# The builder image is Debian with a C compiler. This machine's Rust toolchain and downloaded crates are mounted into it,
# so the build needs no image registry.
image_from_dockerfile() { # BUILDER ARCH [OPTION of `buildah config`...]
  local container registry=${CARGO_HOME:-$HOME/.cargo}/registry
  (cd "$REPO" && cargo fetch --locked --quiet)
  container=$(lab_buildah from scratch)
  lab_buildah add --quiet "$container" "$CACHE/$1" /
  lab_buildah config --arch "$2" --env PATH=/rust/bin:/usr/bin:/bin --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true \
    "${@:3}" "$container"
  lab_buildah commit --quiet --rm "$container" lab-builder >/dev/null
  # Dependencies stay built between runs. The agent never does: file times say nothing across checkouts.
  mkdir -p "$CACHE/image-target"
  rm -rf "$CACHE"/image-target/*/release/.fingerprint/nodetend-*
  lab_buildah build --quiet --isolation chroot --pull-never --arch "$2" --build-arg BUILDER=localhost/lab-builder --tag nodetend \
    -v "$(rustc --print sysroot):/rust:ro" -v "$registry:/cargo/registry" -v "$CACHE/image-target:/src/target" "$REPO"
}

image_from_binary() { # BIN
  local container library
  container=$(lab_buildah from scratch)
  lab_buildah add --quiet "$container" "$1" /nodetend
  for library in $(ldd "$1" | grep -o '/[^ ]*'); do lab_buildah add --quiet "$container" "$(realpath "$library")" "$library"; done
  lab_buildah config --entrypoint '["/nodetend"]' "$container"
  lab_buildah commit --quiet --rm "$container" nodetend >/dev/null
}

# Runs the lab's COMMAND again in a mount namespace of its own, so that buildah's store goes when it ends.
private_store() { # COMMAND [ARG...]
  [[ -n ${LAB_PRIVATE_MOUNTS:-} ]] || LAB_PRIVATE_MOUNTS=1 exec unshare --mount "$SELF" "$@"
  mkdir -p "$CACHE/buildah"
  mount -t tmpfs tmpfs "$CACHE/buildah"
  export STORAGE_DRIVER=vfs
}

# Leaves the image in $CACHE/NAME/image and its binary in $CACHE/NAME/nodetend.
keep_image() { # NAME ARCH
  rm -rf "${CACHE:?}/$1"
  mkdir "$CACHE/$1"
  lab_buildah push --quiet nodetend "oci:$CACHE/$1/image"
  cp "$(lab_buildah mount "$(lab_buildah from --pull-never --arch "$2" nodetend)")/nodetend" "$CACHE/$1/nodetend"
}

cmd_build-image() { # [BIN]
  private_store build-image "$@"
  local arch
  arch=$(dpkg --print-architecture)
  if (($#)); then image_from_binary "$1"; else image_from_dockerfile builder "$arch"; fi
  keep_image agent "$arch"
}

# shellcheck shell=bash
# The images that kubeadm asks for, made of packaged programs. They are not compressed, so that pulling one costs little.

COREDNS_VERSION=1.8.4
# Debian 13's. Older ones lack the health endpoints that kubeadm probes.
ETCD_VERSION=3.5.16
KUBERNETES_IMAGES="kube-apiserver kube-controller-manager kube-scheduler kube-proxy"

install_kubeadm_images() {
  once kubeadm-images kubeadm_images "$OLD_VERSION $NEW_VERSION" $ETCD_VERSION $COREDNS_VERSION
}

# Leaves a registry's storage in DIR/registry.
kubeadm_images() { # KUBERNETES_VERSIONS ETCD_VERSION COREDNS_VERSION DIR
  local work=$4/work version name
  mkdir -p "$work/images"

  # The layer below every program. Most need the C library's loader, and kube-proxy runs iptables.
  debian trixie extract base-files,iptables "$work/base"
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$work/base/usr/sbin/$name"; done
  rm -r "$work"/base/{dev,var/cache,var/lib/apt,usr/share}
  tar -C "$work/base" -cf "$work/base.tar" .

  for version in $1; do
    kubernetes "$version" server "$KUBERNETES_IMAGES" "$work/$version"
    for name in $KUBERNETES_IMAGES; do
      wrap_program "$work/$version/bin/$name" "$work/base.tar" "$work/images/$name:v$version"
    done
  done

  debian trixie extract etcd-server "$work/etcd"
  wrap_program "$work/etcd/usr/bin/etcd" "$work/base.tar" "$work/images/etcd:$2"
  wrap_program "$(coredns_program "$3" "$work/coredns")" "$work/base.tar" "$work/images/coredns:v$3"

  unshare --net --pid --fork --kill-child "$SELF" fill-registry "$work/images" "$4"
  rm -r "$work"
}

coredns_program() { # VERSION DIR
  if command -v micromamba >/dev/null; then
    micromamba create -qy -p "$2" -c conda-forge "coredns=$1" >&2
    echo "$2/bin/coredns"
  else
    command -v coredns || die "install CoreDNS $1, or micromamba, which fetches it"
  fi
}

# Writes an image whose entry point is PROGRAM, in the layout of skopeo's `dir:`.
wrap_program() { # PROGRAM BASE_LAYER IMAGE_DIR
  local name=${1##*/} image=$3 oci=application/vnd.oci.image
  install -D -m 755 -t "$image/fs/usr/local/bin" "$1"
  tar -C "$image/fs" -cf "$image/program" usr
  cp "$2" "$image/base"
  cat >"$image/config" <<J
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin"], "Entrypoint": ["$name"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest "$image/base")", "sha256:$(digest "$image/program")"]}}
J
  cat >"$image/manifest.json" <<J
{"schemaVersion": 2, "mediaType": "$oci.manifest.v1+json", "config": $(add_blob "$image/config" $oci.config.v1+json),
 "layers": [$(add_blob "$image/base" $oci.layer.v1.tar), $(add_blob "$image/program" $oci.layer.v1.tar)]}
J
}

digest() { sha256sum "$1" | cut -d' ' -f1; }

# Names the file after its digest, and prints its entry for the manifest.
add_blob() { # FILE MEDIA_TYPE
  local hash
  hash=$(digest "$1")
  printf '{"mediaType": "%s", "digest": "sha256:%s", "size": %s}' "$2" "$hash" "$(stat -c %s "$1")"
  mv "$1" "${1%/*}/$hash"
}

# Runs in namespaces of its own, which the registry does not outlive.
cmd_fill-registry() { # IMAGES_DIR DIR
  local image
  ip link set lo up
  registry_config "$2/registry" 127.0.0.1 >"$1/../registry.yaml"
  docker-registry serve "$1/../registry.yaml" &>/dev/null &
  until_ok 60 curl -fsS --noproxy '*' http://127.0.0.1:5000/v2/
  for image in "$1"/*; do
    skopeo copy -q --preserve-digests --dest-tls-verify=false "dir:$image" "docker://127.0.0.1:5000/${image##*/}"
  done
}

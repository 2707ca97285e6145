# shellcheck shell=bash
# Fetches what the lab runs. Servers are unpacked into the cache, never installed, so no service starts on this machine.

NEW_VERSION=1.34.3 OLD_VERSION=1.33.4 ANCIENT_VERSION=1.24.3
# conda-forge has none of 1.26 to 1.28.
OLDER_KUBELETS="1.24.3 1.25.3 1.29.4 1.30.3 1.31.4 1.32.3"
NODE_PACKAGES=systemd,dbus,containerd,runc,containernetworking-plugins,iproute2,iptables,nftables,mount,procps,busybox-static,curl,jq,e2fsprogs
# prometheus is here for its promtool.
SERVER_PACKAGES=etcd-server,docker-registry,prometheus,prometheus-node-exporter,time

install_tools() {
  local missing=() pair
  for pair in mmdebstrap:mmdebstrap buildah:buildah skopeo:skopeo ip:iproute2 mkfs.ext4:e2fsprogs openssl:openssl \
    curl:curl shellcheck:shellcheck pgrep:procps git:git strace:strace; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] || missing+=(debian-archive-keyring)
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null || die "install these first: ${missing[*]}"
  apt-get update -qq || echo "lab: some package lists did not update" >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Runs CMD unless $CACHE/NAME was completed by the same command before.
once() { # NAME CMD...
  local name=$1
  shift
  [[ $(cat "$CACHE/$name.done" 2>/dev/null) != "$*" ]] || return 0
  echo "lab: installing $name" >&2
  rm -rf --one-file-system "${CACHE:?}/$name"
  "$@" "$CACHE/$name"
  echo "$*" >"$CACHE/$name.done"
}

debian() { # RELEASE VARIANT PACKAGES DIR
  # Testing's index expires after a week, and a mirror can be further behind than that.
  mmdebstrap --quiet --aptopt='Acquire::Check-Valid-Until "false"' --variant="$2" --include="$3" "$1" "$4"
}

# The runtime and the CNI plugins of Debian testing, to lie over Debian 13. Testing's own systemd does not run on cgroup v1.
newest_runtime() { # DIR
  mkdir "$1"
  debian forky extract containerd,runc,containernetworking-plugins "$1/testing"
  (cd "$1/testing" && cp -a --parents usr/bin/{containerd,containerd-shim-runc-v2,ctr,runc} usr/sbin/runc usr/lib/cni ..)
  rm -r "$1/testing"
}

kubernetes() { # VERSION CONDA_PACKAGES PROGRAMS DIR
  local name specs=()
  if command -v micromamba >/dev/null; then
    for name in $2; do specs+=("kubernetes-$name=$1"); done
    micromamba create -qy -p "$4" -c conda-forge "${specs[@]}"
    return
  fi
  mkdir -p "$4/bin"
  for name in $3; do
    local url
    url=https://dl.k8s.io/release/v$1/bin/linux/$(dpkg --print-architecture)/$name
    curl -fsSL -o "$4/bin/$name" "$url"
    echo "$(curl -fsSL "$url.sha256")  $4/bin/$name" | sha256sum --check --quiet
    chmod +x "$4/bin/$name"
  done
}

# Debian lacks these, and builds its Prometheus without Kubernetes discovery. Without micromamba they have to be on PATH.
extra_tools() { # PACKAGE... DIR
  if command -v micromamba >/dev/null; then
    micromamba create -qy -p "${!#}" -c conda-forge "${@:1:$#-1}"
  else
    type helm actionlint cargo-deny prometheus >/dev/null || die "install those, or micromamba, which fetches them"
  fi
}

cmd_install() {
  mkdir -p "$RUN"
  install_tools
  once k8s-new kubernetes $NEW_VERSION "server node client" "kube-apiserver kube-controller-manager kube-scheduler kubeadm kubelet kubectl"
  once k8s-old kubernetes $OLD_VERSION node "kubeadm kubelet"
  once k8s-ancient kubernetes $ANCIENT_VERSION client kubectl
  once tools extra_tools kubernetes-helm=4.2 actionlint=1.7 cargo-deny=0.19 prometheus=2.34
  once servers debian bookworm extract $SERVER_PACKAGES
  once debian12 debian bookworm essential $NODE_PACKAGES
  once debian13 debian trixie essential $NODE_PACKAGES
  once containerd2 newest_runtime
  once builder debian bookworm essential gcc,libc6-dev
  install_kubeadm_images
}

cmd_install-kubelets() {
  local version
  for version in $OLDER_KUBELETS; do once "kubelet-${version%.*}" kubernetes "$version" node kubelet; done
}

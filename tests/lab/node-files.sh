# shellcheck shell=bash
# The files that turn a Debian root into a node, in any world.

write_node_files() { # N DIR
  write_machine_files "$@"
  if by_kubeadm; then write_kubeadm_files "$@"; else write_kubelet_files "$@"; fi
}

write_machine_files() { # N DIR
  local n=$1 u=$2
  cp -r --no-preserve=mode,ownership "$HERE/node/." "$u"
  chmod +x "$u/usr/lib/cni/flannel" "$u/opt/bin/flanneld"
  [[ -z ${FLANNELD:-} ]] || env --chdir="$REPO" install "$FLANNELD" "$u/opt/bin/flanneld" || die "FLANNELD has to name a flanneld binary"
  mkdir -p "$u"/etc/{cni/net.d,systemd/system/multi-user.target.wants} "$u/usr/bin"
  echo "n$n" >"$u/etc/hostname"
  echo "127.0.0.1 localhost n$n" >"$u/etc/hosts"
  : >"$u/etc/resolv.conf"
  openssl rand -hex 16 >"$u/etc/machine-id"
  case $WORLD in
    debian12 | debian13) cp "$HERE/containerd-1.toml" "$u/etc/containerd/config.toml" ;;
    *) cp "$HERE/containerd-2.toml" "$u/etc/containerd/config.toml" ;;
  esac
  cp "$CACHE/k8s-old/bin/kubelet" "$u/usr/bin/kubelet"
  ln -s /usr/lib/systemd/system/kubelet.service "$u/etc/systemd/system/multi-user.target.wants/"
}

# Credentials and settings with which the kubelet registers itself.
write_kubelet_files() { # N DIR
  local n=$1 u=$2
  cp "$RUN/ca.crt" "$u/etc/kubernetes/"
  (umask 077 && kubeconfig "kubelet-token-n$n" >"$u/etc/kubernetes/kubelet.conf")
  echo "KUBELET_EXTRA_ARGS=--node-ip=192.168.77.1$n ${LAB_KUBELET_ARGS:-}" | install -D -m 644 /dev/stdin "$u/etc/default/kubelet"
  echo "${LAB_KUBELET_CONFIG:-}" >>"$u/etc/kubernetes/kubelet-config.yaml"
}

wait_registered() { # N [SECONDS]
  if by_kubeadm; then
    wait_for_runtime "$1" "${2:-120}"
  else
    until_ok "${2:-120}" api "/api/v1/nodes/n$1"
  fi
}

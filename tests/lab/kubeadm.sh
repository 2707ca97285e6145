# shellcheck shell=bash
# A cluster that kubeadm makes. The hub has only the registry, and n1 becomes the control plane.

# A namespace node has no kernel config or modules of its own, and shares this machine's swap and cores.
KUBEADM_IGNORES=--ignore-preflight-errors=SystemVerification,Swap,NumCPU

by_kubeadm() { [[ -e $RUN/kubeadm ]]; }

on_node() { "$SELF" exec "$@"; }

start_kubeadm_hub() {
  local tag
  touch "$RUN/kubeadm"
  mkdir "$RUN"/registry{,-upper,-work}
  mount -t overlay overlay "$RUN/registry" \
    -o "lowerdir=$CACHE/kubeadm-images/registry,upperdir=$RUN/registry-upper,workdir=$RUN/registry-work"
  start_registry
  # kubeadm pulls the sandbox image of its own version, whichever one the runtime uses.
  for tag in 3.10 3.10.1; do
    skopeo copy -q --src-tls-verify=false --dest-tls-verify=false "docker://$HUB:5000/pause:1" "docker://$HUB:5000/pause:$tag"
  done
}

# As the Debian packages of kubeadm and the kubelet leave a machine. Its kubelet fails every ten seconds, for want of a config.
write_kubeadm_files() { # N DIR
  local n=$1 u=$2
  rm -r "$u/etc/kubernetes" "$u/etc/systemd/system/kubelet.service.d"
  mkdir -p "$u/etc/kubernetes/manifests"
  install -m 644 "$HERE/kubeadm/kubelet.service" "$u/usr/lib/systemd/system/"
  install -D -m 644 -t "$u/usr/lib/systemd/system/kubelet.service.d" "$HERE/kubeadm/10-kubeadm.conf"
  echo "KUBELET_EXTRA_ARGS=--node-ip=192.168.77.1$n ${LAB_KUBELET_ARGS:-}" | install -D -m 644 /dev/stdin "$u/etc/default/kubelet"
  cp "$CACHE/k8s-old/bin/kubeadm" "$u/usr/bin/"
}

wait_for_runtime() { # N SECONDS
  until_ok "$2" on_node "$1" systemctl is-active containerd
}

cmd_init() {
  by_kubeadm || die "this lab has a control plane already; start one with LAB_KUBEADM=1"
  sed "s/@KUBERNETES@/$OLD_VERSION/; s/@ETCD@/$ETCD_VERSION/; s/@COREDNS@/$COREDNS_VERSION/" "$HERE/kubeadm/init.yaml" |
    on_node 1 tee /root/init.yaml >/dev/null
  on_node 1 kubeadm init --config /root/init.yaml --skip-token-print $KUBEADM_IGNORES
  on_node 1 cat /etc/kubernetes/admin.conf >"$RUN/admin.conf"
  kubectl -n kube-system create configmap coredns --from-file "$HERE/kubeadm/Corefile" --dry-run=client -o yaml | kubectl replace -f -
}

cmd_join() { # N
  local command
  by_kubeadm || die "the nodes of this lab register themselves; start one with LAB_KUBEADM=1"
  command=$(on_node 1 kubeadm token create --print-join-command)
  on_node "$1" sh -c "$command $KUBEADM_IGNORES"
}

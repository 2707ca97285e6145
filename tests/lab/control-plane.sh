# shellcheck shell=bash
# The hub: one PID, mount and network namespace that holds the control plane, the registry and, nested, every node.
# When its first process ends, the kernel takes all of it away.

kubeconfig() { # TOKEN
  cat <<Y
apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: "https://$HUB", certificate-authority-data: $(base64 -w0 "$RUN/ca.crt")}}]
users: [{name: user, user: {token: $1}}]
contexts: [{name: lab, context: {cluster: lab, user: user}}]
current-context: lab
Y
}

make_credentials() {
  local n key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
  openssl req -x509 "${key[@]}" -subj /CN=lab-ca -keyout ca.key -out ca.crt
  openssl req -x509 "${key[@]}" -subj /CN=apiserver -CA ca.crt -CAkey ca.key -keyout api.key -out api.crt \
    -addext "subjectAltName=IP:$HUB,IP:10.96.0.1" -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth
  openssl ecparam -name prime256v1 -genkey -noout -out sa.key
  {
    echo admin,admin,0,system:masters
    echo flannel,flannel,0,system:masters
    for n in {1..9}; do
      echo "kubelet-token-n$n,system:node:n$n,$n,system:nodes"
      echo "agent-token-n$n,nodetend:node:n$n,1$n,nodetend:agents"
    done
  } >tokens.csv
  kubeconfig admin >admin.conf
}

cmd_start() { # NAME
  local command
  cd "$RUN" || return
  case $1 in
    etcd) command=(etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379) ;;
    registry) command=(docker-registry serve registry.yaml) ;;
    scheduler) command=(kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0) ;;
    controller)
      command=(kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 --allocate-node-cidrs
        --cluster-cidr "${LAB_CLUSTER_CIDR:-10.244.0.0/16}" --service-account-private-key-file sa.key --root-ca-file ca.crt
        --cluster-signing-cert-file ca.crt --cluster-signing-key-file ca.key --flex-volume-plugin-dir flex)
      ;;
    # The second one shares the port, as if both stood behind a load balancer.
    apiserver | apiserver2)
      command=(kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$HUB" --secure-port 443 --allow-privileged
        --tls-cert-file api.crt --tls-private-key-file api.key --client-ca-file ca.crt --token-auth-file tokens.csv
        --authorization-mode 'Node,RBAC' --enable-admission-plugins NodeRestriction --service-cluster-ip-range 10.96.0.0/16
        --service-account-issuer https://kubernetes.default.svc --service-account-key-file sa.key
        --service-account-signing-key-file sa.key --kubelet-preferred-address-types InternalIP
        --audit-policy-file audit.yaml --audit-log-path audit.log --permit-port-sharing)
      ;;
    *) die "no such server: $1" ;;
  esac
  setsid "${command[@]}" </dev/null &>>"$1.log" &
  echo $! >"$1.pid"
  disown
  [[ $1 != apiserver ]] || until_ok 120 api /readyz
}

cmd_stop() { kill -KILL "$(cat "$RUN/$1.pid")"; }

api() { curl -fsS --noproxy '*' --cacert "$RUN/ca.crt" -H 'Authorization: Bearer admin' "https://$HUB$1"; }

registry_config() { # STORAGE ADDRESS
  printf 'version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: "%s:5000"}\n' "$1" "$2"
}

start_registry() {
  registry_config "$RUN/registry" "$HUB" >"$RUN/registry.yaml"
  cmd_start registry
  until_ok 60 curl -fsS --noproxy '*' "http://$HUB:5000/v2/"
  cmd_push pause
  cmd_push app
  [[ ! -d $CACHE/agent/image ]] || publish "oci:$CACHE/agent/image" nodetend
}

start_control_plane() {
  ip address add 10.96.0.1/32 dev lo # the "kubernetes" Service, without kube-proxy
  make_credentials &>openssl.log
  cp "$HERE/audit.yaml" .
  cmd_start etcd
  cmd_start apiserver
  cmd_start controller
  cmd_start scheduler
  start_registry
  until_ok 120 api /api/v1/namespaces/default/serviceaccounts/default
}

cmd_up() {
  [[ -e $CACHE/containerd2.done ]] || die "run 'lab install' first"
  sweep_cgroups
  trap sweep_cgroups EXIT
  setpriv --pdeathsig KILL unshare --pid --kill-child --mount --net "$SELF" hub-init $$
}

cmd_hub-init() { # OWNER
  local id
  # /proc is still the machine's, so this is the PID by which others can enter.
  read -r id _ </proc/self/stat
  mount -t proc proc /proc
  mount -t tmpfs -o size=100% tmpfs "$RUN"
  cd "$RUN" || return
  echo "$1" >id
  ip link set lo up
  # Left alone, a bridge takes the lowest MAC of its ports, and a node that comes or goes would cut the others off.
  ip link add br0 address 02:00:00:00:77:fe type bridge
  ip address add "$HUB/24" dev br0
  ip link set br0 up
  if [[ -n ${LAB_KUBEADM:-} ]]; then start_kubeadm_hub; else start_control_plane; fi
  echo "$id"
  while read -r _; do :; done
}

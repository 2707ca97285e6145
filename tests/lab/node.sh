# shellcheck shell=bash
# A node: its own namespaces with systemd as PID 1, an overlay as /, and a small ext4 as /var.

cmd_exec() { # N CMD...
  if is_vm "$1"; then
    vm_exec "$@"
    return
  fi
  exec nsenter --target "$(cat "$RUN/n$1/pid")" --all --root --wd \
    env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin "${@:2}"
}

# The directories that make up a world's root file system, topmost first.
root_layers() { # WORLD
  case $1 in
    debian12 | debian13) echo "$CACHE/$1" ;;
    containerd2) echo "$CACHE/containerd2:$CACHE/debian13" ;;
    *) die "no such world: $1" ;;
  esac
}

# These would change the kernel that the node shares with this machine.
mask_kernel_units() { # DIR
  local unit
  for unit in systemd-{sysctl,binfmt,modules-load,random-seed,remount-fs,pstore}.service getty.target console-getty.service \
    {fstrim,e2scrub_all,apt-daily,apt-daily-upgrade}.timer e2scrub_reap.service proc-sys-fs-binfmt_misc.automount \
    sys-kernel-{debug,tracing,config}.mount systemd-journald-audit.socket modprobe@.service; do
    ln -s /dev/null "$1/etc/systemd/system/$unit"
  done
}

# Gives the node a new network, with nothing in it but eth0, and starts its systemd.
power_on() { # N
  local n=$1 d=$RUN/n$1
  touch "$d/net"
  unshare --net="$d/net" true
  ip link add "to-n$n" master br0 up type veth peer name eth0 address "02:00:00:00:77:0$n" netns "$d/net"
  nsenter --net="$d/net" sh -ec "
    ip link set lo up; ip link set eth0 up
    ip address add 192.168.77.1$n/24 dev eth0; ip address add fd00:77::1$n/64 dev eth0 nodad
    ip route add default via $HUB
    sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1"
  setsid nsenter --net="$d/net" unshare --pid --fork --mount --uts --ipc "$SELF" node-boot "$n" </dev/null &>>"$d/console.log" &
  until_ok 20 sh -c "pgrep -P $! -x systemd >$d/pid"
}

cmd_node() { # N
  local n=$1 d=$RUN/n$1 layers
  if [[ $WORLD == vm ]]; then
    vm_node "$n"
    return
  fi
  layers=$(root_layers "$WORLD")
  umask 022
  mkdir -p "$d"/{upper,work,root}
  echo "$WORLD" >"$d/world"
  truncate -s "${LAB_DISK:-1G}" "$d/var.img"
  mkfs.ext4 -q ${LAB_INODES:+-N "$LAB_INODES"} -d "${layers##*:}/var" "$d/var.img"
  [[ -z ${LAB_IMAGE_DISK:-} ]] || mkfs.ext4 -q "$d/images.img" "$LAB_IMAGE_DISK"
  write_node_files "$n" "$d/upper"
  mask_kernel_units "$d/upper"
  power_on "$n"
  wait_registered "$n"
}

power_off() { # N SIGNAL
  local n=$1 d=$RUN/n$1 init
  init=$(cat "$d/pid")
  # A fault may have ended systemd already, or kept it from starting.
  if [[ -n $init && -e /proc/$init ]]; then
    kill -s "$2" "$init"
    until_ok 120 test ! -e "/proc/$init"
  fi
  # It went with the node's eth0, if that was deleted.
  ! ip link show "to-n$n" &>/dev/null || ip link delete "to-n$n"
  umount "$d/net"
  remove_cgroup "$(node_cgroup "$n")"
}

# Processes, mounts, /run, cgroups and the network are lost, as on a machine. The kernel stays.
cmd_reboot() { # N
  if is_vm "$1"; then
    vm_reboot "$1"
    return
  fi
  umask 022
  # systemd's signal for an orderly power-off.
  power_off "$1" RTMIN+4
  power_on "$1"
}

cmd_reset() { # N
  ! is_vm "$1" || die "a virtual machine can only be rebooted"
  umask 022
  power_off "$1" KILL
  power_on "$1"
}

cmd_discard() { # N
  ! is_vm "$1" || die "a virtual machine ends with its lab"
  power_off "$1" KILL
  rm -rf --one-file-system "$RUN/n$1"
}

node_cgroup() { echo "nodetend-lab-$(cat "$RUN/id")-n$1"; }

# Only the node's PID 1 enters its cgroup: on v2, a process left at the top would keep systemd from delegating controllers.
cmd_node-boot() { # N
  enter_cgroup "$(node_cgroup "$1")"
  exec unshare --cgroup "$SELF" node-init "$1"
}

# Kernel-wide settings are read-only on a node. The kubelet insists on three of them, so it is shown plain files.
shield_sysctls() { # NODE_DIR ROOT
  local shared wanted
  for shared in kernel vm fs; do mount --bind -o ro "$2/proc/sys/$shared" "$2/proc/sys/$shared"; done
  for wanted in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    echo "${wanted#*=}" >"$1/sysctl-${wanted//\//-}"
    mount --bind "$1/sysctl-${wanted//\//-}" "$2/proc/sys/${wanted%=*}"
  done
}

cmd_node-init() { # N
  local d=$RUN/n$1 r=$RUN/n$1/root
  mount -t overlay overlay -o "lowerdir=$(root_layers "$(cat "$d/world")"),upperdir=$d/upper,workdir=$d/work" "$r"
  mount -o loop "$d/var.img" "$r/var"
  [[ ! -e $d/images.img ]] || mount --mkdir -o loop "$d/images.img" "$r/var/lib/containerd"
  mount -t proc proc "$r/proc"
  mount -t sysfs -o ro sysfs "$r/sys"
  mount -t tmpfs -o mode=755 tmpfs "$r/run"
  shield_sysctls "$d" "$r"
  mount -t tmpfs -o mode=755 tmpfs "$r/dev"
  cp -a /dev/{null,zero,full,random,urandom,tty,fuse} "$r/dev/"
  awk -v below="$r/var" 'index($2, below) == 1 {print $1}' "$r/proc/self/mounts" | xargs cp -at "$r/dev/"
  cp -a /dev/null "$r/dev/kmsg"
  mkdir "$r"/dev/{pts,shm}
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$r/dev/pts"
  ln -s pts/ptmx "$r/dev/ptmx"
  mount_cgroups "$r/sys/fs/cgroup"
  mkdir -p "$r"/lab/{new,old,agent} "$r/old-root"
  mount --bind -o ro "$CACHE/k8s-new/bin" "$r/lab/new"
  mount --bind -o ro "$CACHE/k8s-old/bin" "$r/lab/old"
  [[ ! -d $CACHE/agent ]] || mount --bind -o ro "$CACHE/agent" "$r/lab/agent"
  cd "$r" || return
  pivot_root . old-root
  # The sweep breaks the node's mount and umount.
  /bin/busybox umount -l /old-root
  /bin/busybox mount --make-rshared /
  exec /usr/bin/env -i container=lab /lib/systemd/systemd
}

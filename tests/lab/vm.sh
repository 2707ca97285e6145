# shellcheck shell=bash
# A node in a virtual machine: Debian testing with its own kernel, under QEMU, on the hub's bridge.
# It is emulated, so that it runs on machines without KVM too. It is slow, and takes a whole core.

VM_PACKAGES=systemd,systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,tiny-initramfs,dropbear-bin,containerd,runc,containernetworking-plugins
VM_PACKAGES+=,iproute2,iptables,mount,procps,busybox-static,curl,jq,e2fsprogs,xfsprogs,dmsetup,nfs-kernel-server,nfs-common
# All after net.ifnames only save time under emulation.
VM_KERNEL_ARGS='console=ttyS0 quiet net.ifnames=0 mitigations=off tsc=reliable clocksource=tsc init_on_alloc=0 lsm=capability audit=0'
VM_KERNEL_ARGS+=' nokaslr norandmaps cryptomgr.notests highres=off preempt=none psi=0 systemd.setenv=GOGC=400'
# Memory that outlasts a panic, for a scenario that loads ramoops.
VM_KERNEL_ARGS+=' reserve_mem=1M:4096:oops'

cmd_install-vm() {
  [[ $(dpkg --print-architecture) == amd64 ]] || die "the virtual machine needs an amd64 machine"
  install_tools
  command -v ssh >/dev/null || apt-get install -qq --no-install-recommends openssh-client >/dev/null
  # Unpacked, since installing it would replace whatever part of QEMU this machine has.
  once vm-qemu debian trixie extract qemu-system-x86
  once vm-root debian forky essential $VM_PACKAGES
}

is_vm() { [[ -e $RUN/n$1/root.img ]]; }

# Debian's usual initrd runs udev, which costs too much time. This one only mounts the two disks.
vm_write_initrd() { # NODE_DIR
  local files=$1/initrd.d busybox=$CACHE/vm-root/usr/bin/busybox
  mkdir -p "$files"/{dev,root}
  cp "$busybox" "$files/"
  "$busybox" xzcat "$CACHE"/vm-root/usr/lib/modules/*/kernel/drivers/block/virtio_blk.ko.xz >"$files/virtio_blk.ko"
  install /dev/stdin "$files/init" <<'Y'
#!/busybox sh
set -e
/busybox mount -t devtmpfs dev /dev
/busybox insmod /virtio_blk.ko
/busybox mount -t ext4 /dev/vda /root
/busybox mount -t ext4 /dev/vdb /root/var
exec /busybox switch_root /root /lib/systemd/systemd
Y
  (cd "$files" && find . | "$busybox" cpio -o -H newc >../initrd 2>/dev/null)
}

vm_enable_service() { # DIR NAME, with the unit's text on standard input
  cat >"$1/etc/systemd/system/$2.service"
  ln -s "../$2.service" "$1/etc/systemd/system/multi-user.target.wants/"
}

# What a namespace node is given from outside, this one has to set up at each boot.
vm_write_boot_files() { # N DIR
  local n=$1 root=$2 unit
  mkdir -p "$root"/etc/{modules-load.d,sysctl.d}
  printf '%s\n' virtio_net overlay br_netfilter >"$root/etc/modules-load.d/node.conf"
  printf '%s\n' net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 >"$root/etc/sysctl.d/node.conf"
  vm_enable_service "$root" address <<Y
[Unit]
Before=containerd.service kubelet.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip link set eth0 up
ExecStart=ip address add 192.168.77.1$n/24 dev eth0
ExecStart=ip address add fd00:77::1$n/64 dev eth0 nodad
ExecStart=ip route add default via $HUB
Y
  # Under emulation each of these costs seconds.
  for unit in {getty,timers}.target {serial-getty@,modprobe@,ldconfig,e2scrub_reap,xfs_healer_start,nfs-blkmap}.service \
    systemd-{udev-trigger,udevd,logind,hwdb-update,journal-catalog-update,firstboot,sysusers,binfmt,update-done}.service \
    systemd-{logind-varlink,udevd-kernel,udevd-varlink}.socket sys-kernel-{config,debug,tracing}.mount dev-hugepages.mount; do
    ln -sf /dev/null "$root/etc/systemd/system/$unit"
  done
  mkdir -p "$root/etc/systemd/system-generators"
  for unit in systemd-{debug,factory-reset,getty,gpt-auto,hibernate-resume,run,ssh,system-update} nfsroot nfs-server; do
    ln -s /dev/null "$root/etc/systemd/system-generators/$unit-generator"
  done
  # A scenario that needs the NFS server starts it.
  rm -f "$root"/etc/systemd/system/*.wants/{nfs-*,rpcbind.*}
}

# Only the holder of this node's key gets in, and only from the lab's own network.
vm_write_remote_shell() { # NODE_DIR DIR
  ssh-keygen -q -t ed25519 -N '' -f "$1/key"
  install -D -m 600 "$1/key.pub" "$2/root/.ssh/authorized_keys"
  mkdir -p "$2/etc/dropbear"
  vm_enable_service "$2" remote-shell <<Y
[Service]
ExecStart=/usr/sbin/dropbear -F -R -s
KillMode=process
Y
}

# The settings of an ordinary machine, which a namespace node cannot have: systemd's cgroups, and no start with swap on.
vm_restore_usual_settings() { # DIR
  local kubelet_config=$1/etc/kubernetes/kubelet-config.yaml
  # Under kubeadm, that file comes with the join.
  [[ ! -e $kubelet_config ]] || sed -i 's/^cgroupDriver: .*/cgroupDriver: systemd/; /^failSwapOn: false/d' "$kubelet_config"
  sed -i 's/SystemdCgroup = false/SystemdCgroup = true/' "$1/etc/containerd/config.toml"
}

vm_copy_programs() { # DIR
  mkdir -p "$1"/lab/{new,old,agent}
  cp "$CACHE"/k8s-new/bin/{kubelet,kubeadm} "$1/lab/new/"
  cp "$CACHE/k8s-old/bin/kubelet" "$1/lab/old/"
  [[ ! -d $CACHE/agent ]] || cp "$CACHE/agent/nodetend" "$1/lab/agent/"
}

vm_make_disks() { # N
  local n=$1 d=$RUN/n$1
  mkdir -p "$d"/{upper,work,root}
  write_node_files "$n" "$d/upper"
  mount -t overlay overlay -o "lowerdir=$CACHE/vm-root,upperdir=$d/upper,workdir=$d/work" "$d/root"
  vm_write_boot_files "$n" "$d/root"
  vm_write_remote_shell "$d" "$d/root"
  vm_restore_usual_settings "$d/root"
  vm_copy_programs "$d/root"
  mkfs.ext4 -q -E lazy_itable_init=0 -d "$d/root" "$d/root.img" 3G >/dev/null
  mkfs.ext4 -q -E lazy_itable_init=0 ${LAB_INODES:+-N "$LAB_INODES"} -d "$d/root/var" "$d/var.img" "${LAB_DISK:-1G}" >/dev/null
  umount "$d/root"
  rm -r "$d"/{upper,work,root}
}

vm_start() { # N
  local n=$1 d=$RUN/n$1 qemu=$CACHE/vm-qemu/usr
  local libraries=$qemu/lib/x86_64-linux-gnu
  QEMU_MODULE_DIR=$libraries/qemu setsid "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$qemu/bin/qemu-system-x86_64" \
    -L "$qemu/share/qemu" -L "$qemu/share/seabios" -accel tcg,tb-size=1024 -cpu Westmere -m 2G \
    -nodefaults -display none -serial "file:$d/console.log" -device virtio-rng-pci \
    -kernel "$CACHE"/vm-root/boot/vmlinuz-* -initrd "$d/initrd" -append "$VM_KERNEL_ARGS" \
    -drive "file=$d/root.img,format=raw,if=virtio,cache=unsafe" -drive "file=$d/var.img,format=raw,if=virtio,cache=unsafe" \
    -netdev "tap,id=net,ifname=to-n$n,script=no,downscript=no" -device "virtio-net-pci,netdev=net,mac=52:54:00:00:00:0$n,romfile=" \
    </dev/null &>"$d/qemu.log" &
}

# All commands share one connection, since a handshake under emulation takes seconds.
vm_ssh() { # N ARGS...
  local d=$RUN/n$1
  ssh -F none -T -i "$d/key" -o BatchMode=yes -o LogLevel=error -o ConnectTimeout=60 -o ServerAliveInterval=30 \
    -o StrictHostKeyChecking=accept-new -o "UserKnownHostsFile=$d/known_hosts" \
    -o ControlMaster=auto -o "ControlPath=$d/ssh" -o ControlPersist=yes "root@192.168.77.1$1" "${@:2}"
}

vm_exec() { # N CMD...
  local words=("${@:2}")
  vm_ssh "$1" "cd / && exec env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin ${words[*]@Q}"
}

vm_boot_id() { vm_exec "$1" cat /proc/sys/kernel/random/boot_id </dev/null; }

vm_node() { # N
  [[ -e $CACHE/vm-root.done && -e $CACHE/vm-qemu.done ]] || die "run 'lab install-vm' first"
  [[ -z ${LAB_IMAGE_DISK:-} ]] || die "the virtual machine has no LAB_IMAGE_DISK"
  umask 022
  vm_make_disks "$1"
  vm_write_initrd "$RUN/n$1"
  ip tuntap add "to-n$1" mode tap
  ip link set "to-n$1" master br0 up
  vm_start "$1"
  until_ok 900 vm_boot_id "$1"
  wait_registered "$1" 900
}

vm_has_rebooted() { # N OLD_BOOT_ID
  local id
  id=$(vm_boot_id "$1") && [[ $id != "$2" ]]
}

vm_reboot() { # N
  local old
  old=$(vm_boot_id "$1")
  # The connection may end before the command has answered.
  vm_exec "$1" systemctl start reboot.target --job-mode=replace-irreversibly --no-block </dev/null || (($? == 255))
  until_ok 900 vm_has_rebooted "$1" "$old"
}

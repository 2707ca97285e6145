//! The machine's next boot.

use super::*;

#[test]
fn a_disk_that_is_missing_stops_a_boot_only_if_the_boot_waits_for_it() {
    let machine = Machine::new();
    machine.write("/dev/disk/by-label/my\\x20data", "");
    for line in [
        "UUID=1 /a ext4 nofail",
        "/dev/sdz /a xfs noauto",
        "/dev/sdz /a xfs _netdev",
        "/dev/sdz /a xfs x-systemd.automount",
        "#/dev/sdz /a xfs rw",
        "LABEL=my\\040data /a ext4 defaults",
        "nas:/x /a nfs defaults",
        "//nas/x /a cifs defaults",
        "tmpfs /a tmpfs defaults",
        "/gone /a none bind",
    ] {
        machine.write("/etc/fstab", line).is_fine();
    }
    machine.write("/etc/fstab", "\nUUID=1 /a ext4 defaults 0 2");
    let finding = machine.finds("line 2 of /etc/fstab mounts UUID=1 at /a without nofail");
    assert_eq!(finding.severity, Severity::Warning);
    assert!(finding.fix.concat().contains("nofail"));
    machine.write(
        "/proc/1/mountinfo",
        format!("{MOUNTS}9 1 8:9 / /a rw - ext4 /dev/sdb rw\n"),
    );
    assert!(!machine.finds("mounts UUID=1 at /a").fix.concat().contains("nofail"));
}

#[test]
fn a_mount_under_the_kubelets_data_has_to_come_back() {
    let machine = Machine::new();
    let mount = |line: &str| {
        machine
            .write("/proc/1/mountinfo", format!("{MOUNTS}{line}\n"))
            .boot()
            .undeclared
            .len()
    };
    assert_eq!(
        mount("2 1 8:1 /var/lib/kubelet /var/lib/kubelet rw - ext4 /dev/sda1 rw"),
        0
    );
    assert_eq!(mount("2 1 8:2 / /var/lib/other rw - ext4 /dev/sdb rw"), 0);
    let disk = "2 1 8:2 / /var/lib/kubelet rw - ext4 /dev/sdb rw";
    assert_eq!(mount(disk), 1);
    machine.write("/etc/systemd/system/var-lib-kubelet.mount", "[Mount]");
    assert_eq!(mount(disk), 1);
    machine.write("/etc/systemd/system/local-fs.target.wants/var-lib-kubelet.mount", "");
    assert_eq!(mount(disk), 0);

    machine.remove("/etc/systemd/system/var-lib-kubelet.mount");
    machine.write("/run/systemd/generator/var-lib-kubelet.mount", "SourcePath=/etc/fstab");
    machine
        .write("/etc/fstab", "/dev/sdb /var/lib/kubelet/ ext4 rw")
        .is_fine();
    machine
        .write("/etc/fstab", "")
        .finds("/var/lib/kubelet lies on /dev/sdb");
}

#[test]
fn a_module_that_pods_need_has_to_load_at_boot() {
    let machine = Machine::new();
    machine.write("/proc/modules", "overlay 1 0\nvxlan 1 0\n").is_fine();
    machine.write("/proc/modules", "overlay 1 0\nbr_netfilter 1 0\n");
    machine
        .write("/etc/modules-load.d/k8s.conf", "# br_netfilter")
        .finds("br_netfilter, and nothing loads it");
    machine.write("/etc/modules-load.d/k8s.conf", "br-netfilter").is_fine();
    // containerd's unit loads it by name, which a blacklist does not prevent.
    machine.write("/etc/modprobe.d/cis.conf", "blacklist overlay").is_fine();
    machine
        .write("/etc/modprobe.d/cis.conf", "install overlay /bin/false")
        .finds("cis.conf keeps it from loading");
}

#[test]
fn sysctl_files_count_in_systemds_order() {
    let machine = Machine::new();
    machine.write("/etc/sysctl.conf", "net.ipv4.ip_forward=0").is_fine();
    machine.write("/etc/sysctl.d/10-cis.conf", "net/ipv4/ip_forward = 0");
    let finding = machine.finds("/etc/sysctl.d/10-cis.conf sets net.ipv4.ip_forward to 0");
    assert_eq!(finding.severity, Severity::Warning);
    assert_eq!(machine.case().result("network.forwarding").findings, []);
    machine
        .write("/usr/lib/sysctl.d/50-k8s.conf", "net.ipv4.ip_forward=1")
        .is_fine();
    machine
        .write("/etc/sysctl.d/60-all.conf", "net.ipv4.conf.*.forwarding=0")
        .finds("60-all.conf");
    machine.remove("/etc/sysctl.d/60-all.conf");
    symlink("../sysctl.conf", machine.place("/etc/sysctl.d/99-sysctl.conf")).unwrap();
    machine.finds("/etc/sysctl.conf sets");
}

#[test]
fn kernel_defaults_that_the_kubelet_insists_on_have_to_be_persisted() {
    let machine = Machine::new();
    machine.write(
        KUBELET_CONFIG,
        "kind: KubeletConfiguration\nprotectKernelDefaults: true",
    );
    machine.finds("needs vm.overcommit_memory to be 1, but no file in sysctl.d sets it");
    machine.write("/proc/cmdline", "quiet oops=panic");
    machine
        .write("/etc/sysctl.d/k.conf", "vm.overcommit_memory=1\nkernel.panic=5")
        .finds("k.conf sets it to 5");
    machine
        .write("/etc/sysctl.d/k.conf", "vm.overcommit_memory=1\nkernel.panic=10")
        .is_fine();
    machine
        .write("/proc/sys/kernel/panic", "0")
        .stops_kubelet("kernel.panic is 0");
}

#[test]
fn a_swap_unit_counts_if_it_is_enabled_and_the_kubelet_minds() {
    let machine = Machine::new();
    let case = |fail_swap_on| {
        let mut case = machine.case();
        case.kubelet()
            .next
            .seen_mut()
            .unwrap()
            .settings
            .as_mut()
            .unwrap()
            .fail_swap_on = fail_swap_on;
        case
    };
    machine.write("/etc/systemd/system/swapfile.swap", "[Swap]");
    case(true).assert_quiet();
    machine.write("/etc/systemd/system/swap.target.wants/swapfile.swap", "");
    case(true).finds(CHECK, "swapfile.swap (/etc/systemd/system/swapfile.swap) turns on swap");
    case(false).assert_quiet();
}

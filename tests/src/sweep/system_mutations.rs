//! Ways to break the units, mounts and sysctls that are in use.

use std::collections::BTreeSet;

use super::Mutation;
use crate::Node;

pub(super) fn of(node: &Node, used: &BTreeSet<String>) -> Vec<Mutation> {
    let mut all = units(node);
    all.extend(mounts(node, used));
    all.extend(sysctls(node, used));
    all
}

/// The kubelet, the runtime, and every running service that they come after.
fn units(node: &Node) -> Vec<Mutation> {
    let running = node.sh("systemctl list-units --type=service --state=running --plain --no-legend | cut -d' ' -f1");
    let after = node.sh("systemctl list-dependencies --after --all --plain kubelet containerd");
    let mut all = Vec::new();
    for unit in running.lines() {
        let name = unit.trim_end_matches(".service");
        // A service can also be reached through its socket.
        if !after
            .split_whitespace()
            .any(|other| other.split('.').next() == Some(name))
        {
            continue;
        }
        let freeze = format!("kill -STOP $(systemctl show {unit} -P MainPID)");
        let ways = [
            ("stopped", format!("systemctl stop {unit}"), false),
            ("frozen", freeze, false),
            ("disabled", format!("systemctl disable {unit}"), true),
            ("masked", format!("systemctl mask {unit}"), true),
        ];
        for (way, script, lasts) in ways {
            all.push(Mutation::new("unit", unit, way, script).named([name]).lasting(lasts));
        }
    }
    all
}

fn mounts(node: &Node, used: &BTreeSet<String>) -> Vec<Mutation> {
    let mut all = Vec::new();
    for line in node.sh("findmnt --raw --noheadings --output TARGET,FSTYPE").lines() {
        let (target, file_system) = line.split_once(' ').expect("two columns");
        // Without these nothing runs that could measure or judge, or they are not the node's.
        let is_left_alone = target.starts_with("/run/credentials")
            || ["/", "/sys", "/dev"].contains(&target)
            || target.starts_with("/proc")
            || target.starts_with("/lab");
        let is_used = used.iter().any(|path| std::path::Path::new(path).starts_with(target));
        if is_left_alone || !is_used {
            continue;
        }
        // Never a plain remount: cgroup file systems are shared with the machine that runs the lab.
        let read_only = format!("mount --rbind {target} {target}; mount -o remount,bind,ro {target}");
        let mut ways = vec![
            ("unmounted", format!("umount --lazy {target}")),
            ("read-only", read_only),
        ];
        ways.extend(ways_to_fill(target, file_system));
        for (way, script) in ways {
            all.push(Mutation::new("mount", target, way, script));
        }
    }
    all
}

fn ways_to_fill(target: &str, file_system: &str) -> Vec<(&'static str, String)> {
    let write_on = format!("cat /dev/zero >>{target}/ballast || :");
    let make_files = format!("mkdir {target}/many; cd {target}/many; seq 200000 | xargs touch 2>/dev/null || :");
    match file_system {
        "ext4" => {
            let fill = format!("fallocate -l 1T {target}/ballast || :; {write_on}");
            vec![("filled", fill), ("out of inodes", make_files)]
        }
        // It would otherwise take the memory of the machine.
        "tmpfs" if target == "/run" => vec![
            ("filled", format!("mount -o remount,size=64m {target}; {write_on}")),
            (
                "out of inodes",
                format!("mount -o remount,nr_inodes=5000 {target}; {make_files}"),
            ),
        ],
        _ => Vec::new(),
    }
}

/// The network's switches that were read or written, and those that decide about forwarding.
fn sysctls(node: &Node, used: &BTreeSet<String>) -> Vec<Mutation> {
    let traced: Vec<_> = used
        .iter()
        .filter(|path| path.starts_with("/proc/sys/net/"))
        .map(String::as_str)
        .collect();
    let switches = node.sh(&format!(
        "grep -sx '[01]' {} /proc/sys/net/ipv4/{{ip_forward,conf/*/forwarding}} /proc/sys/net/bridge/bridge-nf-call-iptables | sort -u",
        traced.join(" ")
    ));
    let mut all = Vec::new();
    for line in switches.lines().filter(|line| !line.contains("/veth")) {
        let (path, value) = line.split_once(':').expect("a path and a value");
        let below = path.trim_start_matches("/proc/sys/");
        let dotted = below.replace('/', ".");
        // sysctl(8) writes the dot of a device's name as a slash.
        let swapped: Vec<_> = below.split('/').map(|name| name.replace('.', "/")).collect();
        let mut names = vec![below.to_owned(), dotted.clone(), swapped.join(".")];
        if below == "net/ipv4/conf/all/forwarding" {
            names.push("net.ipv4.ip_forward".into());
        }
        let (way, other) = if value == "1" {
            ("switched off", 0)
        } else {
            ("switched on", 1)
        };
        all.push(Mutation::new("sysctl", &dotted, way, format!("echo {other} >{path}")).named(names));
    }
    all
}

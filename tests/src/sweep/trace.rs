//! Which paths the kubelet, the runtime and the CNI plugins use, as strace sees them through a restart and a pod's life.

use std::collections::BTreeSet;
use std::process::Stdio;

use super::rig::{Subject, pod_name, workload};
use super::truth;
use crate::until;

/// Process names, as the kernel shortens them.
const WATCHED: [&str; 13] = [
    "kubelet",
    "containerd",
    "containerd-shim",
    "runc",
    "runc:[2:INIT]",
    "flannel",
    "bridge",
    "host-local",
    "portmap",
    "loopback",
    "iptables",
    "mount",
    "umount",
];

pub(super) fn paths_in_use(subject: &Subject) -> BTreeSet<String> {
    let lab = subject.node.lab;
    let node = &subject.node.name;
    let run = crate::cache().join("run");
    let strace = format!(
        "echo $$ >{0}/strace.pid
         exec strace -f -Y -z -qq -e signal=none -e trace=%file,connect,bind -o {0}/trace -p $(cat {0}/{node}/pid)",
        run.display()
    );
    let mut tracer = lab
        .command(&["hub", "sh", "-c", &strace])
        .stdout(Stdio::null())
        .spawn()
        .expect("running strace");
    let tracer_pid = format!(
        "awk '/^TracerPid/ {{print $2}}' /proc/$(cat {}/{node}/pid)/status",
        run.display()
    );
    until("strace has attached", || lab.sh(&tracer_pid) != "0");

    truth::restart_services(subject);
    lab.start(&workload(&subject.node, "traced", "fresh"));
    lab.stop(&pod_name(&subject.node, "traced"));

    lab.sh(&format!("kill $(cat {}/strace.pid)", run.display()));
    tracer.wait().expect("waiting for strace");
    let trace = std::fs::read_to_string(lab.file("trace")).expect("the trace");
    trace.lines().flat_map(paths_of).collect()
}

/// A line is like `12<kubelet> openat(AT_FDCWD, "/etc/hosts", O_RDONLY) = 3`.
fn paths_of(line: &str) -> Vec<String> {
    let Some((process, call)) = line.split_once("> ") else {
        return Vec::new();
    };
    let name = process.split_once('<').map_or("", |(_, name)| name);
    let quoted = call.split('"').skip(1).step_by(2);
    let mut paths: Vec<_> = quoted.filter(|text| text.starts_with('/')).map(lasting_part).collect();
    if call.starts_with("execve(") {
        // The rest are arguments, which strace cuts short.
        paths.truncate(1);
    }
    // A daemon's own start is a call of systemd's.
    let starts_watched = call.starts_with("execve(")
        && paths
            .first()
            .is_some_and(|path| WATCHED.iter().any(|name| path.ends_with(&format!("/{name}"))));
    if WATCHED.contains(&name) || starts_watched {
        paths
    } else {
        Vec::new()
    }
}

/// Cuts a path before the first name that another node would not have: one with an id, a number or an address in it.
fn lasting_part(path: &str) -> String {
    let differs = |name: &str| {
        let longest_hex = name.split(|c: char| !c.is_ascii_hexdigit()).map(str::len).max();
        longest_hex >= Some(8) || name.chars().all(|c| c.is_ascii_digit() || c == '.')
    };
    let names = path.split('/').filter(|name| !name.is_empty());
    let kept: Vec<_> = names.take_while(|name| !differs(name)).collect();
    format!("/{}", kept.join("/"))
}

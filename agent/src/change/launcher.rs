//! The child's side of running one of the operator's programs: it steps onto the node, and becomes the program.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::Signal;
use nix::unistd;

use super::enclosure::Enclosure;
use crate::host::Root;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/current-system/sw/bin";

/// The runtime gives every pod its own. One that the node lacks is a fault, which the pod's must not hide.
pub(super) const OF_EVERY_POD: [&str; 6] = [
    "/etc/hosts",
    "/etc/hostname",
    "/etc/resolv.conf",
    "/dev",
    "/proc",
    "/sys",
];

/// If any step fails, the program does not run.
pub fn become_program(root: &Path, enclosure: Option<&str>, command: &[String]) -> anyhow::Result<!> {
    let name = command.first().context("no program")?;
    prepare(root, enclosure, command)
        .and_then(|mut program| Err(program.exec().into()))
        .with_context(|| format!("cannot run {name}"))
}

fn prepare(root: &Path, enclosure: Option<&str>, command: &[String]) -> anyhow::Result<Command> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    if let Some(name) = enclosure {
        // From a pod's cgroup namespace the kernel may refuse a move to a cgroup outside it.
        let _maybe_the_same = File::open("/proc/1/ns/cgroup").map(|node| setns(node, CloneFlags::CLONE_NEWCGROUP));
        Enclosure::named(root, name).enter()?;
    }
    // The agent is nearly exempt from the OOM killer, and its children would inherit that.
    let _optional = fs::write("/proc/self/oom_score_adj", "1000");
    let _optional = rustix::process::nice(10);
    let mut words = command.to_vec();
    if root != Path::new("/") {
        words = as_the_node_sees(&Root::new(root), command);
        enter(root).context("entering the node's root")?;
    }
    let mut program = Command::new(&words[0]);
    program.args(&words[1..]).env("PATH", PATH);
    Ok(program)
}

/// A file that only the pod has is reached through the agent's root, and so are the files beside it.
fn as_the_node_sees(root: &Root, command: &[String]) -> Vec<String> {
    let mut words = Vec::new();
    for word in command {
        let in_pod = std::path::absolute(word).ok();
        let in_pod = in_pod.filter(|path| !OF_EVERY_POD.iter().any(|given| path.starts_with(given)));
        let in_pod = in_pod.filter(|path| word.contains('/') && path.exists() && !root.exists(&path.to_string_lossy()));
        let Some(path) = in_pod else {
            words.push(word.clone());
            continue;
        };
        if words.is_empty() {
            words.extend(interpreter(&path));
        }
        words.push(format!("/proc/{}/root{}", unistd::getppid(), path.display()));
    }
    words
}

/// What a script's first line names, since a ConfigMap's files are not executable unless its volume says so.
fn interpreter(script: &Path) -> Vec<String> {
    let mut start = Vec::new();
    let _no_script = File::open(script).and_then(|file| file.take(256).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let Some(line) = start.lines().next().and_then(|line| line.strip_prefix("#!")) else {
        return Vec::new();
    };
    line.trim()
        .splitn(2, [' ', '\t'])
        .map(|word| word.trim().into())
        .collect()
}

fn enter(root: &Path) -> anyhow::Result<()> {
    let identity = |path: &Path| fs::metadata(path).map(|dir| (dir.dev(), dir.ino())).ok();
    // In a mere chroot, systemctl refuses its work and `mount` lists the pod's mounts.
    if identity(root) == identity(Path::new("/proc/1/root")) {
        setns(File::open("/proc/1/ns/mnt")?, CloneFlags::CLONE_NEWNS)?;
    } else {
        unistd::chroot(root)?;
    }
    Ok(unistd::chdir("/")?)
}

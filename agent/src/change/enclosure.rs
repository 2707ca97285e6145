//! A cgroup for one of the operator's programs. It lies outside the agent's own, so neither can use up the other's limits.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const MEMORY_BYTES: u64 = 256 << 20;
const MOST_TASKS: u32 = 256;
const PAUSE: Duration = Duration::from_millis(5);
const ATTEMPTS: u32 = 100;

#[derive(Clone)]
pub struct Enclosure {
    memory: PathBuf,
    pids: PathBuf,
    cpu: PathBuf,
}

impl Enclosure {
    /// It changes nothing yet.
    pub fn named(root: &Path, name: &str) -> Self {
        let top = root.join("sys/fs/cgroup");
        let is_unified = top.join("cgroup.controllers").exists();
        let dir = |controller| top.join(if is_unified { "" } else { controller }).join(name);
        Self {
            memory: dir("memory"),
            pids: dir("pids"),
            cpu: dir("cpu"),
        }
    }

    /// Moves this process in, after ending whatever an earlier agent has left there.
    pub fn enter(&self) -> anyhow::Result<()> {
        self.empty();
        let memory = MEMORY_BYTES.to_string();
        let (memory_file, cpu_file) = if self.memory == self.pids {
            ("memory.max", "cpu.max")
        } else {
            ("memory.limit_in_bytes", "cpu.cfs_quota_us")
        };
        // One core. A kernel can lack this limit, and the program has a low priority anyway.
        let _optional = join(&self.cpu, cpu_file, "100000");
        join(&self.pids, "pids.max", &MOST_TASKS.to_string()).context("cannot limit its processes")?;
        join(&self.memory, memory_file, &memory).context("cannot limit its memory")
    }

    /// Kills every process in it, also one that has left its process group.
    pub fn empty(&self) {
        for _ in 0..ATTEMPTS {
            let members = fs::read_to_string(self.pids.join("cgroup.procs")).unwrap_or_default();
            // A process of another PID namespace is listed as 0, which would mean our own group.
            let members: Vec<i32> = members
                .lines()
                .filter_map(|pid| pid.parse().ok())
                .filter(|pid| *pid > 1)
                .collect();
            if members.is_empty() {
                return;
            }
            let _forks_no_more = fs::write(self.pids.join("pids.max"), "0");
            for pid in members {
                let _gone = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
            std::thread::sleep(PAUSE);
        }
    }

    pub fn remove(&self) {
        self.empty();
        for dir in [&self.memory, &self.pids, &self.cpu] {
            let _left_until_the_reboot = fs::remove_dir(dir);
        }
    }
}

fn join(dir: &Path, limit: &str, value: &str) -> io::Result<()> {
    match fs::create_dir(dir) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    // Neither file is created: in a directory that is no cgroup it would limit nothing.
    let set = |file: &str, value: &str| {
        let mut file = fs::File::options().write(true).open(dir.join(file))?;
        io::Write::write_all(&mut file, value.as_bytes())
    };
    set(limit, value)?;
    set("cgroup.procs", "0")
}

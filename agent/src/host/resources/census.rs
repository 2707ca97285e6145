//! Walks through every process and its descriptors, to see who has what.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{fs, io};

use procfs::FromRead;
use procfs::process::Stat;

use super::inotify;
use super::tally::{Tally, holder};
use crate::host::{Root, process};
use crate::model::{Census, Descriptors, Holder};
use crate::parse::resources::field;
use crate::text::duration;

const DAEMONS: [&str; 3] = ["kubelet", "containerd", "crio"];
/// Past this many, a process's descriptors are counted and not looked at. Programs make their instances early.
const MOST_LINKS: u64 = 1 << 15;

#[derive(Default)]
struct Tallies {
    memory: Tally,
    tasks: Tally,
    handles: Tally,
    /// By the parent's PID.
    zombies: BTreeMap<u32, u64>,
}

/// It leaves `taken_at` to the caller.
pub fn take(root: &Root, limit: Duration) -> Census {
    let began = Instant::now();
    let mut census = Census::default();
    let mut tallies = Tallies::default();
    let mut inotify = inotify::Count::new(root);
    for pid in process::pids(root) {
        if began.elapsed() > limit {
            census.gap = Some(format!("not all processes could be read in {}", duration(limit)));
            break;
        }
        let text = root.proc(&format!("{pid}/stat")).unwrap_or_default();
        let Ok(stat) = Stat::from_read(text.as_bytes()) else {
            continue;
        };
        let threads = u64::try_from(stat.num_threads).unwrap_or(1);
        // With more threads, only the first has ended.
        if stat.state == 'Z' && threads <= 1 {
            *tallies.zombies.entry(stat.ppid.unsigned_abs()).or_default() += 1;
            continue;
        }
        let process = holder(root, pid, stat.comm.clone());
        tallies.tasks.add(&process, threads);
        // The kernel's own threads have neither memory nor descriptors.
        if stat.vsize == 0 {
            continue;
        }
        tallies.memory.add(&process, own_memory(root, pid).unwrap_or(0));
        match descriptors(root, pid) {
            Ok((count, instances)) => {
                tallies.handles.add(&process, count);
                inotify.add(root, &stat, &process, &instances);
                census.descriptors.extend(of_daemon(root, &process, count));
            }
            // Root is kept out of a few confined processes, and any other user out of nearly all.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !nix::unistd::geteuid().is_root() => {
                census.gap = Some("reading the open files of other users needs root".into());
            }
            Err(_ended) => {}
        }
    }
    let mut zombies = Tally::default();
    for (pid, count) in tallies.zombies {
        let parent = holder(root, pid, process::name(root, pid).unwrap_or_default());
        zombies.add(&parent, count);
        tallies.tasks.add(&parent, count);
    }
    (census.inotify_instances, census.inotify_watches) = inotify.shares();
    Census {
        memory: tallies.memory.largest(),
        tasks: tallies.tasks.largest(),
        handles: tallies.handles.largest(),
        zombies: zombies.largest(),
        ..census
    }
}

/// What is resident, without files and shared memory, which many processes can have at once.
fn own_memory(root: &Root, pid: u32) -> Option<u64> {
    let statm = root.proc(&format!("{pid}/statm")).ok()?;
    let mut pages = statm.split_whitespace().skip(1).map(|word| word.parse::<u64>().ok());
    let own = pages.next()??.saturating_sub(pages.next()??);
    Some(own.saturating_mul(procfs::page_size()))
}

/// How many it has, and the numbers of its inotify instances.
fn descriptors(root: &Root, pid: u32) -> io::Result<(u64, Vec<String>)> {
    let (mut count, mut instances) = (0, Vec::new());
    for entry in fs::read_dir(root.at(&format!("/proc/{pid}/fd")))?.map_while(Result::ok) {
        count += 1;
        if count <= MOST_LINKS && inotify::is_instance(&entry.path()) {
            instances.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok((count, instances))
}

fn of_daemon(root: &Root, process: &Holder, amount: u64) -> Option<Descriptors> {
    if process.unit.is_none() || !DAEMONS.contains(&process.process.as_str()) {
        return None;
    }
    let limits = root.proc(&format!("{}/limits", process.pid)).ok()?;
    Some(Descriptors {
        limit: field(&limits, "Max open files")?,
        holder: Holder {
            amount,
            ..process.clone()
        },
    })
}

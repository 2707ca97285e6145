//! Whether network mounts answer. This is the only code that touches one that may not.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::mem::discriminant;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use nix::errno::Errno;
use nix::sys::statvfs::{fstatvfs, statvfs};
use rustix::mount::{OpenTreeFlags, open_tree};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::Root;
use crate::model::{Mount, MountState, age};
use crate::parse::mountinfo::{self, MountEntry};
use crate::{clock, text};

/// Each probe that hangs keeps its thread. Beyond this many, further mounts stay unprobed and avoided.
const MAX_OUTSTANDING: usize = 128;
/// One directory shows that the server is there. Any others that work are asked only this often.
const RECHECK_AFTER: Duration = Duration::from_secs(30);
const BETWEEN_ANSWERS: Duration = Duration::from_millis(500);

/// A call on a mount point that has to go to its server.
pub type Question = fn(&Path) -> Result<(), Errno>;

/// Keyed by device, so that a file system has at most one probe outstanding however often it is mounted.
pub struct MountProbes {
    question: Question,
    filesystems: HashMap<String, FileSystem>,
}

/// Volumes that are directories of one NFS export share a device. They hang together, but each goes stale on its own.
#[derive(Default)]
struct FileSystem {
    probe: Option<Probe>,
    /// By `directory_of`.
    answers: HashMap<String, Answer>,
    /// Set while the kernel gives up on the server, as it does for a soft mount.
    given_up_since: Option<Timestamp>,
}

/// A thread that asks some directories, one after the other.
struct Probe {
    /// When it asked the question that is still open.
    since: Timestamp,
    /// Until when a reading waits for replies. Later readings only check for them.
    wait_until: Instant,
    replies: mpsc::UnboundedReceiver<Reply>,
    has_answers: bool,
}

impl Probe {
    /// Many directories take a while even on a server that is well.
    fn advances(&self) -> bool {
        self.has_answers && age(clock::now(), self.since) < BETWEEN_ANSWERS
    }
}

enum Reply {
    Answer { directory: String, answer: Answer },
    GivenUp,
}

struct Answer {
    at: Timestamp,
    stale: Option<Errno>,
}

impl Default for MountProbes {
    fn default() -> Self {
        Self::asking(ask_for_space)
    }
}

impl MountProbes {
    pub fn asking(question: Question) -> Self {
        Self {
            question,
            filesystems: HashMap::new(),
        }
    }

    /// Waits up to `patience` for new probes, and calls one hung once it is older than `hung_after`.
    pub async fn read(
        &mut self,
        root: &Root,
        table: &[MountEntry],
        patience: Duration,
        hung_after: Duration,
    ) -> Vec<Mount> {
        let mut mounted = mountinfo::by_device(table);
        mounted.retain(|_, entries| entries[0].remote());
        // An unmounted file system's device number can be reused.
        self.filesystems
            .retain(|device, _| mounted.contains_key(device.as_str()));
        self.start_probes(root, &mounted, patience);
        for filesystem in self.filesystems.values_mut() {
            filesystem.collect_replies().await;
        }

        let mut mounts = Vec::new();
        let mut avoided = Vec::new();
        for (device, entries) in &mounted {
            let filesystem = &self.filesystems[*device];
            mounts.extend(filesystem.describe(entries, hung_after));
            if filesystem.is_silent() {
                avoided.extend(entries.iter().map(|entry| entry.path.clone()));
            }
        }
        root.avoid(avoided);
        mounts
    }

    fn start_probes(&mut self, root: &Root, mounted: &BTreeMap<&str, Vec<&MountEntry>>, patience: Duration) {
        let mut outstanding = self.filesystems.values().filter(|known| known.probe.is_some()).count();
        for (device, entries) in mounted {
            let filesystem = self.filesystems.entry((*device).to_owned()).or_default();
            let directories: Vec<String> = entries.iter().map(|entry| directory_of(entry)).collect();
            filesystem.answers.retain(|known, _| directories.contains(known));
            if filesystem.probe.is_some() || outstanding >= MAX_OUTSTANDING {
                continue;
            }
            let due = filesystem.due(root, entries);
            let is_nfs = entries[0].fs_type.starts_with("nfs");
            filesystem.probe = start_probe(self.question, due, is_nfs, patience).ok();
            if filesystem.probe.is_some() {
                outstanding += 1;
            } else {
                filesystem.answers.clear();
            }
        }
    }
}

impl FileSystem {
    /// The directories to ask now, each with one of its mount points.
    fn due(&self, root: &Root, entries: &[&MountEntry]) -> BTreeMap<String, PathBuf> {
        let mut due = BTreeMap::new();
        let mut asks_one_that_worked = false;
        for entry in entries {
            let directory = directory_of(entry);
            let worked_lately = self
                .answers
                .get(&directory)
                .is_some_and(|answer| answer.stale.is_none() && age(clock::now(), answer.at) < RECHECK_AFTER);
            if worked_lately && asks_one_that_worked {
                continue;
            }
            asks_one_that_worked |= worked_lately;
            due.entry(directory).or_insert_with(|| root.at(&entry.path));
        }
        due
    }

    /// The probe stays in its place during the wait, so that a reading which is given up does not forget it.
    async fn collect_replies(&mut self) {
        let Some(probe) = &mut self.probe else { return };
        loop {
            match timeout_at(probe.wait_until, probe.replies.recv()).await {
                Ok(Some(Reply::Answer { directory, answer })) => {
                    probe.since = answer.at;
                    probe.has_answers = true;
                    self.given_up_since = None;
                    self.answers.insert(directory, answer);
                }
                Ok(Some(Reply::GivenUp)) => {
                    self.given_up_since.get_or_insert(probe.since);
                    break;
                }
                Ok(None) => break,
                Err(_) => return,
            }
        }
        self.probe = None;
    }

    fn is_silent(&self) -> bool {
        let waits = self.probe.as_ref().is_some_and(|probe| !probe.advances());
        waits || self.given_up_since.is_some() || self.answers.is_empty()
    }

    /// One `Mount` for each state that some of its mount points are in.
    fn describe(&self, entries: &[&MountEntry], hung_after: Duration) -> Vec<Mount> {
        let read_only = mountinfo::turned_read_only(entries);
        let mut mounts: Vec<Mount> = Vec::new();
        for entry in entries {
            let state = self.state(entry, read_only, hung_after);
            let is_alike = |mount: &&mut Mount| discriminant(&mount.state) == discriminant(&state);
            if let Some(mount) = mounts.iter_mut().find(is_alike) {
                mount.paths.push(entry.path.clone());
                continue;
            }
            mounts.push(Mount {
                source: text::redact(&entry.source),
                fs_type: entry.fs_type.clone(),
                paths: vec![entry.path.clone()],
                state,
            });
        }
        mounts
    }

    fn state(&self, entry: &MountEntry, read_only: bool, hung_after: Duration) -> MountState {
        if let Some(since) = self.given_up_since {
            return MountState::Hung { since };
        }
        if let Some(probe) = &self.probe
            && age(clock::now(), probe.since) >= hung_after
        {
            return MountState::Hung { since: probe.since };
        }
        let answer = self.answers.get(&directory_of(entry));
        if let Some(error) = answer.and_then(|answer| answer.stale) {
            return MountState::Stale {
                error: error.desc().into(),
            };
        }
        if read_only {
            return MountState::ReadOnly;
        }
        if answer.is_none() || self.is_silent() {
            return MountState::Probing;
        }
        MountState::Answers
    }
}

/// A call that hangs keeps its mount busy, so that nobody could unmount it. So it is made on a copy that is mounted nowhere.
fn ask_for_space(mount_point: &Path) -> Result<(), Errno> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    match open_tree(rustix::fs::CWD, mount_point, flags) {
        Ok(copy) => fstatvfs(copy).map(drop),
        // The copy needs root and Linux 5.2.
        Err(_) => statvfs(mount_point).map(drop),
    }
}

/// NFS shows the mounted directory in the source, and other file systems in the root.
fn directory_of(entry: &MountEntry) -> String {
    format!("{} {}", entry.source, entry.root)
}

/// A thread of its own, which nothing ever waits for, so that the process can exit while it hangs.
fn start_probe(
    question: Question,
    due: BTreeMap<String, PathBuf>,
    is_nfs: bool,
    patience: Duration,
) -> io::Result<Probe> {
    let (sender, replies) = mpsc::unbounded_channel();
    let since = clock::now();
    std::thread::Builder::new()
        .name("mount-probe".into())
        .stack_size(64 * 1024)
        .spawn(move || ask_each(question, due, is_nfs, &sender))?;
    Ok(Probe {
        since,
        wait_until: Instant::now() + patience,
        replies,
        has_answers: false,
    })
}

/// Ends early once nobody listens.
fn ask_each(
    question: Question,
    due: BTreeMap<String, PathBuf>,
    is_nfs: bool,
    sender: &mpsc::UnboundedSender<Reply>,
) -> Result<(), mpsc::error::SendError<Reply>> {
    let reply = |directory, stale| {
        let at = clock::now();
        let answer = Answer { at, stale };
        sender.send(Reply::Answer { directory, answer })
    };
    let asked = due.len();
    let mut in_doubt = Vec::new();
    for (directory, path) in due {
        match question(&path) {
            // `umount --force` cancels a call with the kernel's own error 512, which has no name.
            Err(Errno::ETIMEDOUT | Errno::UnknownErrno) => return sender.send(Reply::GivenUp),
            // A soft mount says this once it has waited in vain, and so does a server about one bad directory.
            Err(Errno::EIO) if is_nfs => in_doubt.push(directory),
            Err(error) if means_stale(error) => reply(directory, Some(error))?,
            // A refusal is an answer too: another user's FUSE mount gives one.
            Ok(()) | Err(_) => reply(directory, None)?,
        }
    }
    if in_doubt.len() == asked {
        return sender.send(Reply::GivenUp);
    }
    for directory in in_doubt {
        reply(directory, Some(Errno::EIO))?;
    }
    Ok(())
}

fn means_stale(error: Errno) -> bool {
    matches!(
        error,
        Errno::ESTALE | Errno::ENOTCONN | Errno::EIO | Errno::EHOSTDOWN | Errno::ECONNABORTED
    )
}

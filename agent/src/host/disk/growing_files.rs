//! Finds the files that grow, and their writers, from the processes' descriptors. That takes no walk of the disk.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use jiff::Timestamp;
use procfs::FromRead;
use procfs::process::Io;

use super::descriptors::{self, Descriptor};
use super::owner::Owner;
use super::series::Series;
use super::{Scope, claims, deleted, file_use};
use crate::host::process;
use crate::model::{FileUser, Growth, Size, Snapshot, UsageEntry};
use crate::parse::mountinfo::within;

#[derive(Default)]
pub struct GrowingFiles {
    /// By inode.
    sizes: Series<u64>,
    last_sizes: BTreeMap<u64, Size>,
    /// The files that were seen to grow. A writer stays known when it closes its file for a moment.
    known: BTreeMap<u64, KnownFile>,
    /// What each process has written, together with the children that it has waited for.
    written: Series<u32>,
}

#[derive(Default)]
struct KnownFile {
    place: String,
    deleted: bool,
    writers: Vec<FileUser>,
}

impl GrowingFiles {
    /// Measures every file that is open for writing, and the `large` ones, which may be opened for each line.
    pub fn measure(&mut self, scope: &Scope, large: &[UsageEntry], deadline: Instant) {
        let at = Timestamp::now();
        let mut sizes = BTreeMap::new();
        descriptors::each(scope, deadline, |open| {
            if open.writes {
                sizes.insert(open.file.inode, open.file.size);
                self.note_if_grown(scope, open);
            }
        });
        for entry in large.iter().filter(|entry| entry.file.is_some()) {
            if let Some(file) = file_use::metadata(scope, entry) {
                let bytes = file.blocks().saturating_mul(512);
                sizes.insert(file.ino(), Size { bytes, inodes: 1 });
                self.known.entry(file.ino()).or_default().place.clone_from(&entry.name);
            }
        }
        self.known.retain(|inode, _| sizes.contains_key(inode));
        self.last_sizes.clone_from(&sizes);
        self.sizes.push(at, sizes);
        self.written.push(Timestamp::now(), written(scope, deadline));
    }

    fn note_if_grown(&mut self, scope: &Scope, open: &Descriptor) {
        let before = self.last_sizes.get(&open.file.inode);
        if before.is_some_and(|before| before.bytes < open.file.size.bytes) {
            let known = self.known.entry(open.file.inode).or_default();
            known.place = open.place(scope);
            known.deleted = open.file.links == 0;
            descriptors::add_user(&mut known.writers, open.user(scope.root));
        }
    }

    /// The files of one volume, layer or pod's log are added up.
    pub fn growth(&self, scope: &Scope, snapshot: &Snapshot, image_dir: &str) -> Vec<Growth> {
        let mut claims: Option<HashMap<String, Owner>> = None;
        let mut by_owner = BTreeMap::<Owner, Growth>::new();
        for (inode, size, per_minute) in self.sizes.rising() {
            let Some(file) = self.known.get(inode) else { continue };
            let mut holder = match file.writers.first() {
                Some(writer) if file.deleted => deleted::entry(&file.place, *inode, size, writer.clone()),
                _ if !within(&file.place, scope.mount_point) => continue,
                _ => {
                    let claims = claims.get_or_insert_with(|| claims::of(scope, snapshot, image_dir));
                    claims::owner_of(claims, &file.place).entry(size)
                }
            };
            // Advice may empty this path, so it has to be the very file that grows.
            if let Some(found) = file_use::metadata(scope, &holder).filter(|found| found.ino() == *inode) {
                holder.file = Some(file_use::state(&found));
            }
            let growth = by_owner.entry(Owner::of(&holder)).or_default();
            holder.size += growth.holder.size;
            holder.users = std::mem::take(&mut growth.holder.users);
            for writer in &file.writers {
                descriptors::add_user(&mut holder.users, writer.clone());
            }
            growth.holder = holder;
            growth.per_minute += per_minute;
        }
        by_owner.into_values().collect()
    }

    /// The kernel does not say where a process writes to. So this is one only if no other writes about as fast.
    pub fn likely_writer(&self, scope: &Scope, bytes_per_minute: u64) -> Option<FileUser> {
        let about = bytes_per_minute / 2..bytes_per_minute.saturating_mul(2);
        let mut writers = Vec::new();
        for (pid, _, per_minute) in self.written.rising() {
            if about.contains(&per_minute.bytes) {
                descriptors::add_user(&mut writers, descriptors::user(scope.root, *pid));
            }
        }
        writers.pop().filter(|_| writers.is_empty())
    }
}

fn written(scope: &Scope, deadline: Instant) -> BTreeMap<u32, Size> {
    let mut written = BTreeMap::new();
    // systemd inherits the count of every service that ends.
    for pid in process::pids(scope.root).into_iter().filter(|pid| *pid != 1) {
        if Instant::now() >= deadline {
            break;
        }
        if let Ok(counters) = scope.root.proc(&format!("{pid}/io"))
            && let Ok(Io { write_bytes: bytes, .. }) = Io::from_read(counters.as_bytes())
            && bytes > 0
        {
            written.insert(pid, Size { bytes, inodes: 0 });
        }
    }
    written
}

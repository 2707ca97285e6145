//! The record of repairs on this node, written before each step.
//!
//! The file has two slots of fixed size, which are overwritten in turn and in place. So a write needs no free block or
//! inode, and a torn one leaves the other slot whole. A slot is the line `nodetend-journal VERSION SEQUENCE LENGTH SHA256`
//! followed by the records as JSON. Where /var takes no write at all, a second such file in /run does; the highest
//! sequence number counts.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::{Arc, Mutex};

use anyhow::{Context, anyhow, bail, ensure};
use nix::fcntl::{Flock, FlockArg};

use crate::change::files::{self, RUN_DIR};
use crate::host::{Root, root};
use crate::model::{JournalFault, Record};
use crate::sync::{blocking, lock};
use crate::text::{digest, error_chain};

pub const DIRS: [&str; 2] = ["/var/lib/nodetend", RUN_DIR];
const MAGIC: &str = "nodetend-journal";
const VERSION: &str = "1";
const SLOT_BYTES: usize = 512 * 1024;
const HEADER_BYTES: usize = 160;
const MAX_RECORDS: usize = 100;

struct Slot {
    index: usize,
    sequence: u64,
    body: Vec<u8>,
}

fn encode(sequence: u64, body: &[u8]) -> Vec<u8> {
    let header = format!("{MAGIC} {VERSION} {sequence} {} {}\n", body.len(), digest(body, 64));
    [header.as_bytes(), body].concat()
}

/// `None` for a slot whose write was cut short.
fn read_slot(file: &File, index: usize) -> anyhow::Result<Option<Slot>> {
    let start = (index * SLOT_BYTES) as u64;
    let mut header = [0; HEADER_BYTES];
    file.read_at(&mut header, start)?;
    let line = String::from_utf8_lossy(header.split(|byte| *byte == b'\n').next().unwrap_or_default());
    let [MAGIC, version, sequence, length, sum] = line.split(' ').collect::<Vec<_>>()[..] else {
        return Ok(None);
    };
    ensure!(
        version == VERSION,
        "it has version {}, from a newer nodetend",
        version.escape_default()
    );
    let (Ok(sequence), Ok(length @ ..=SLOT_BYTES)) = (sequence.parse(), length.parse::<usize>()) else {
        return Ok(None);
    };
    let mut body = vec![0; length];
    if file.read_exact_at(&mut body, start + line.len() as u64 + 1).is_err() || digest(&body, 64) != sum {
        return Ok(None);
    }
    Ok(Some(Slot { index, sequence, body }))
}

/// The newest whole slot of a file.
fn newest(file: &File) -> anyhow::Result<Slot> {
    let second = read_slot(file, 1)?;
    let has_second = second.is_some();
    let whole = [read_slot(file, 0)?, second].into_iter().flatten();
    let newest = whole.max_by_key(|slot| slot.sequence).context("it is damaged")?;
    // The file never changes its size. In one that was cut short, the lost slot may have been the newer one.
    let length = file.metadata()?.len();
    let ends_with_its_slot = length == encode(newest.sequence, &newest.body).len() as u64;
    ensure!(
        has_second || length >= 2 * SLOT_BYTES as u64 || ends_with_its_slot,
        "it is damaged: only {length} bytes of it are left"
    );
    Ok(newest)
}

/// The newest sequence number, and its records.
fn load(root: &Root) -> anyhow::Result<(u64, Vec<Record>)> {
    let mut sequence = 0;
    let mut records = Vec::new();
    for path in DIRS.map(|dir| format!("{dir}/journal")) {
        let file = match root.locate(&path).and_then(File::open) {
            Err(error) if root::missing(&error) => continue,
            file => file.with_context(|| format!("cannot read {path}"))?,
        };
        let fault = |error: anyhow::Error| {
            if error.is::<std::io::Error>() {
                return error.context(format!("cannot read {path}"));
            }
            JournalFault {
                path: path.clone(),
                problem: error_chain(error.as_ref()),
            }
            .into()
        };
        let slot = newest(&file).map_err(fault)?;
        if slot.sequence >= sequence {
            sequence = slot.sequence;
            let parsed = serde_json::from_slice(&slot.body);
            records = parsed
                .context("it has records that this nodetend does not know")
                .map_err(fault)?;
        }
    }
    Ok((sequence, records))
}

/// The records, oldest first. The error is a `JournalFault` if the content is to blame.
pub fn read(root: &Root) -> anyhow::Result<Vec<Record>> {
    Ok(load(root)?.1)
}

fn open_or_create(root: &Root, dir: &str) -> anyhow::Result<File> {
    let dir = files::ensure_dir(root, dir)?;
    let path = dir.join("journal");
    if !path.exists() {
        let mut empty = encode(0, b"[]");
        empty.resize(2 * SLOT_BYTES, 0);
        files::replace(&path, &empty, 0o600)?;
    }
    Ok(fs::File::options()
        .read(true)
        .write(true)
        .custom_flags(nix::libc::O_NOFOLLOW)
        .open(path)?)
}

/// The journal, and with it the sole right to repair this node. The kernel releases that when the process dies.
pub struct Journal(Arc<Mutex<Opened>>);

struct Opened {
    root: Root,
    sequence: u64,
    records: Vec<Record>,
    _lock: Flock<File>,
}

impl Journal {
    pub async fn open(root: &Root) -> anyhow::Result<Self> {
        let opened = blocking(root.clone(), Opened::new).await??;
        Ok(Self(Arc::new(Mutex::new(opened))))
    }

    /// Oldest first.
    pub fn records(&self) -> Vec<Record> {
        lock(&self.0).records.clone()
    }

    /// Adds a run's record, or replaces the one that it has. Returns once that is on disk.
    pub async fn put(&self, record: Record) -> anyhow::Result<()> {
        blocking(self.0.clone(), move |opened| lock(&opened).put(record)).await?
    }
}

fn take_lock(root: &Root) -> anyhow::Result<Flock<File>> {
    let dir = files::ensure_dir(root, RUN_DIR).with_context(|| format!("cannot create {RUN_DIR}"))?;
    // A file that only root can open, or any user could hold the lock.
    let file = File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(dir.join("lock"));
    let file = file.with_context(|| format!("cannot open {RUN_DIR}/lock"))?;
    Flock::lock(file, FlockArg::LockExclusiveNonblock)
        .map_err(|_| anyhow!("another nodetend process is repairing this node"))
}

/// The records as JSON, cut to fit. The oldest give way, but the last of each check stays longest: the policy needs it.
fn fit(records: &mut Vec<Record>) -> anyhow::Result<Vec<u8>> {
    loop {
        let body = serde_json::to_vec(records)?;
        if body.len() <= SLOT_BYTES - HEADER_BYTES && records.len() <= MAX_RECORDS {
            return Ok(body);
        }
        let superseded = |index: &usize| {
            let check = records[*index].plan.check();
            records[index + 1..].iter().any(|later| later.plan.check() == check)
        };
        let mut settled = (0..records.len() - 1).filter(|index| records[*index].settled());
        let Some(oldest) = settled.clone().find(superseded).or_else(|| settled.next()) else {
            bail!("the plan is too large for the journal")
        };
        records.remove(oldest);
    }
}

impl Opened {
    fn new(root: Root) -> anyhow::Result<Self> {
        let lock = take_lock(&root)?;
        let (sequence, records) = load(&root)?;
        // Reserves the space while there is some.
        let _saved_later_or_in_run = open_or_create(&root, DIRS[0]);
        Ok(Self {
            root,
            sequence,
            records,
            _lock: lock,
        })
    }

    /// What could not be written is not kept either, so that a later write does not claim it.
    fn put(&mut self, record: Record) -> anyhow::Result<()> {
        let mut records = self.records.clone();
        let same_run = |known: &&mut Record| known.started_at == record.started_at && known.plan.id == record.plan.id;
        match records.iter_mut().rfind(same_run) {
            Some(known) => *known = record,
            None => records.push(record),
        }
        let body = fit(&mut records)?;
        self.sequence += 1;
        if let Err(error) = self.write(DIRS[0], &body) {
            let written = self.write(DIRS[1], &body);
            written.with_context(|| format!("cannot write the journal in {} ({error}) or {RUN_DIR}", DIRS[0]))?;
        }
        self.records = records;
        Ok(())
    }

    fn write(&self, dir: &str, body: &[u8]) -> anyhow::Result<()> {
        let file = open_or_create(&self.root, dir)?;
        let older_slot = 1 - newest(&file)?.index;
        file.write_all_at(&encode(self.sequence, body), (older_slot * SLOT_BYTES) as u64)?;
        Ok(file.sync_data()?)
    }
}

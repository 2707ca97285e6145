//! Follows the kernel's log through /dev/kmsg. Each reader has its own place in the log, so several can be open.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::sys::stat::makedev;

use super::Root;
use super::readiness::Readiness;
use super::root::missing;
use crate::clock;
use crate::model::{NoVerdict, skipped, unknown};
use crate::parse::kmsg::{self, Record};

const PATH: &str = "/dev/kmsg";
/// The kernel refuses a read that has no room for the whole record.
const LONGEST_RECORD: usize = 8192;
pub const MOST_IN_A_BATCH: usize = 256;
/// Every kernel gives its first PID namespace this number.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// The oldest record that the kernel still has.
    Beginning,
    /// A sequence number of this boot. See `boot_id`.
    After(u64),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The kernel's clock drifts, so for a record from before the log was opened this can be off by minutes.
    pub time: Timestamp,
    pub record: Record,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub entries: Vec<Entry>,
    /// How many records the kernel overwrote before they were read.
    pub dropped: u64,
    /// Whether the log had nothing more.
    pub is_last: bool,
}

pub struct KernelLog {
    file: File,
    readiness: Option<Readiness>,
    next_sequence: Option<u64>,
    opened: Instant,
    uptime_when_opened: Duration,
    /// The log has had nothing more once. From then on, records are read as they are written.
    is_live: bool,
}

/// Sequence numbers of different boots have nothing to do with each other.
pub fn boot_id(root: &Root) -> io::Result<String> {
    Ok(root.proc("sys/kernel/random/boot_id")?.trim().to_owned())
}

/// False on a node that is a container. Its kernel also works for its host and for other nodes.
pub fn has_own_kernel(root: &Root) -> io::Result<bool> {
    match fs::read_link(root.at("/proc/1/ns/pid")) {
        Ok(namespace) => Ok(namespace.as_os_str() == FIRST_PID_NAMESPACE),
        Err(error) if missing(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

impl std::os::fd::AsFd for KernelLog {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl KernelLog {
    /// Skipped on a node that is a container. It looks up a path, so call it off the loop's thread.
    pub fn open(root: &Root, start: Start) -> Result<Self, NoVerdict> {
        let open = || {
            has_own_kernel(root)?
                .then(|| Self::open_device(root, start))
                .transpose()
        };
        match open() {
            Ok(Some(log)) => Ok(log),
            Ok(None) => skipped("this node is a container, and the kernel is its host's"),
            Err(error) => unknown(format!("cannot read {PATH}: {error}")),
        }
    }

    fn open_device(root: &Root, start: Start) -> io::Result<Self> {
        let path = root.locate(PATH)?;
        let device = fs::metadata(&path)?;
        if !device.file_type().is_char_device() || device.rdev() != makedev(1, 11) {
            return Err(io::Error::other("it is not the kernel's log device"));
        }
        let file = File::options()
            .read(true)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(path)?;
        let uptime = root.proc("uptime")?;
        let seconds = uptime.split(' ').next().and_then(|word| word.parse().ok());
        let uptime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let uptime = uptime.ok_or_else(|| io::Error::other("/proc/uptime holds no time"))?;
        Ok(Self::new(file, uptime, start))
    }

    /// For a file that never blocks, and gives one record at each read.
    pub fn new(file: File, uptime: Duration, start: Start) -> Self {
        Self {
            file,
            readiness: None,
            next_sequence: match start {
                Start::Beginning => None,
                Start::After(sequence) => Some(sequence.saturating_add(1)),
            },
            opened: Instant::now(),
            uptime_when_opened: uptime,
            is_live: false,
        }
    }

    /// The sequence number to start after, for a reader that takes over from this one.
    pub fn position(&self) -> Option<u64> {
        self.next_sequence?.checked_sub(1)
    }

    /// What is there now. It never waits. A batch can be empty without being the last.
    pub fn read(&mut self) -> io::Result<Batch> {
        let mut batch = Batch::default();
        let mut buffer = [0; LONGEST_RECORD];
        let now = clock::now();
        for _ in 0..MOST_IN_A_BATCH {
            let length = match self.file.read(&mut buffer) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(length) => length,
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => {
                        batch.is_last = true;
                        break;
                    }
                    // A broken pipe says that records were overwritten. The next one's number says how many.
                    io::ErrorKind::BrokenPipe | io::ErrorKind::Interrupted => continue,
                    _ => return Err(error),
                },
            };
            let Some(record) = kmsg::parse(&buffer[..length]) else {
                continue;
            };
            let expected = self.next_sequence.unwrap_or(record.sequence);
            let Some(gap) = record.sequence.checked_sub(expected) else {
                continue;
            };
            batch.dropped += gap;
            self.next_sequence = Some(record.sequence.saturating_add(1));
            batch.entries.push(Entry { time: now, record });
        }
        self.date(&mut batch.entries, now);
        self.is_live |= batch.is_last;
        Ok(batch)
    }

    /// The log's clock falls behind the uptime, as while a virtual machine is paused. So a live record sets the present.
    fn date(&self, entries: &mut [Entry], now: Timestamp) {
        let present = match entries.last() {
            Some(newest) if self.is_live => newest.record.since_boot,
            _ => self.uptime_when_opened + self.opened.elapsed(),
        };
        for entry in entries {
            let age = present.saturating_sub(entry.record.since_boot);
            entry.time = now.checked_sub(age).unwrap_or(now);
        }
    }

    /// Returns when there may be more, after a batch that was the last. Dropping the future loses nothing.
    pub async fn wait(&mut self) -> io::Result<()> {
        let readiness = match &mut self.readiness {
            Some(readiness) => readiness,
            none => none.insert(Readiness::new(self.file.try_clone()?.into())?),
        };
        readiness.signalled().await
    }

    /// Waits for a batch that has entries. Other tasks run between batches. Dropping the future loses nothing.
    pub async fn next(&mut self) -> io::Result<Batch> {
        loop {
            tokio::task::yield_now().await;
            let batch = self.read()?;
            if !batch.entries.is_empty() {
                return Ok(batch);
            }
            if batch.is_last {
                self.wait().await?;
            }
        }
    }
}

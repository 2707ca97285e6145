//! What the readers of all logs have in common.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use jiff::Timestamp;
use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

pub const CHUNK: usize = 64 * 1024;

/// Behind the last line that was read. It holds within one boot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    /// A sequence number.
    Kernel(u64),
    /// A cursor.
    Journal(String),
    File(FilePosition),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FilePosition {
    pub inode: u64,
    pub offset: u64,
    /// A digest of the bytes before the offset. It shows a truncation, and finds the place again in a copy.
    pub tail: String,
    /// When the file had last been written.
    pub modified: Timestamp,
    /// The offset is inside a line that was too long.
    pub is_in_line: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// The log has nothing more for now.
    pub is_last: bool,
    /// Lines that were gone before they could be read.
    pub lost: u64,
}

pub trait Reader {
    /// Gives the next few lines, each with its time.
    fn read(&mut self, each: &mut dyn FnMut(Timestamp, &str)) -> anyhow::Result<Progress>;

    /// Returns when there may be more, and after a second at the latest.
    fn wait(&mut self);

    fn position(&self) -> Option<Position>;
}

pub fn is_readable(descriptor: BorrowedFd, milliseconds: u16) -> bool {
    poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], milliseconds).is_ok_and(|ready| ready > 0)
}

pub fn wait_for(descriptor: BorrowedFd) {
    // Lines that come fast are read together.
    std::thread::sleep(Duration::from_millis(20));
    is_readable(descriptor, 980);
}

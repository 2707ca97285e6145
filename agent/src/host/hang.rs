//! What a process that does not answer is doing.

use std::time::Duration;

use procfs::FromRead;
use procfs::process::Stat;

use super::{Root, membership};
use crate::model::HangState;

/// A process whose state changes from one look to the next is at work.
const LOOKS: usize = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(30);

/// It blocks. `None` if the process has ended.
pub fn state(root: &Root, pid: u32) -> Option<HangState> {
    let first = of_threads(root, pid)?;
    if first != HangState::Stopped && membership::frozen(root, pid).is_some() {
        return Some(HangState::Held);
    }
    (1..LOOKS).try_fold(first, |before, _| {
        std::thread::sleep(BETWEEN_LOOKS);
        let is_the_same = of_threads(root, pid)? == before;
        Some(if is_the_same { before } else { HangState::Busy })
    })
}

fn of_threads(root: &Root, pid: u32) -> Option<HangState> {
    let threads = std::fs::read_dir(root.at(&format!("/proc/{pid}/task"))).ok()?;
    let state = |thread: std::fs::DirEntry| {
        let text = root.proc(&format!("{pid}/task/{}/stat", thread.file_name().to_str()?));
        Some(match Stat::from_read(text.ok()?.as_bytes()).ok()?.state {
            'R' => HangState::Busy,
            'D' => HangState::Blocked,
            'T' => HangState::Stopped,
            't' => HangState::Held,
            _ => HangState::Idle,
        })
    };
    threads.flatten().filter_map(state).max()
}

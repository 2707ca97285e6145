//! The output of `journalctl --output=short-unix`, and the errors in it.

use std::time::Duration;

use jiff::Timestamp;

use super::error_words;
use crate::model::age;
use crate::sort;

/// A run that has begun this soon after a failure is the next turn of a crash loop.
const SAME_LOOP: Duration = Duration::from_mins(1);
/// How daemons and the loader say why they exit, after `GO_CRASH_MARKERS`. The first that is found counts.
const FATAL: [&str; 6] = [
    "\"Failed to start ",
    "\"Failed to listen",
    "\"command failed\"",
    "Error: ",
    "level=fatal",
    "error while loading shared libraries",
];
/// What systemd says around any failure.
const ROUTINE: [&str; 14] = [
    "Main process exited",
    "Failed with result",
    "Failed to start ",
    "Scheduled restart",
    "Start request repeated",
    "Consumed ",
    "remains running after",
    "left-over process",
    "This usually indicates",
    "Referenced but unset",
    "Stopping ",
    "Stopped ",
    "Killing process",
    "has been deprecated",
];

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub at: Timestamp,
    /// Such as `kubelet[146]`.
    pub writer: String,
    pub message: String,
}

/// Newest first. Of a message with several lines, the first is kept.
pub fn entries(output: &str) -> Vec<Entry> {
    let mut entries: Vec<_> = output.lines().filter_map(entry).collect();
    sort::by_key(&mut entries, |entry| std::cmp::Reverse(entry.at));
    entries
}

fn entry(line: &str) -> Option<Entry> {
    let (time, rest) = line.split_once(' ')?;
    let (seconds, micros) = time.split_once('.')?;
    let nanos = micros.parse::<i32>().ok()?.checked_mul(1000)?;
    let (_host, rest) = rest.split_once(' ')?;
    let (writer, message) = rest.split_once(": ")?;
    Some(Entry {
        at: Timestamp::new(seconds.parse().ok()?, nanos).ok()?,
        writer: writer.into(),
        message: message.into(),
    })
}

impl Entry {
    fn is_systemds(&self) -> bool {
        self.writer.starts_with("systemd[")
    }

    fn systemd_says(&self, words: &[&str]) -> bool {
        self.is_systemds() && words.iter().any(|word| self.message.contains(word))
    }

    /// klog starts a line with a letter for its level, and the date.
    fn has_klog_level(&self, level: char) -> bool {
        let rest = self.message.strip_prefix(level);
        rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// Go ends a crash with one line for each of the processor's registers.
    fn is_register(&self) -> bool {
        matches!(self.message.split_whitespace().collect::<Vec<_>>()[..], [_, value] if value.starts_with("0x"))
    }

    fn is_routine(&self) -> bool {
        self.has_klog_level('I')
            || self.is_register()
            || self.message.trim().is_empty()
            || ["level=info", "level=debug"]
                .iter()
                .any(|level| self.message.contains(level))
            || ROUTINE.iter().any(|words| self.message.contains(words))
    }
}

/// Why the unit's last run failed. `None` if it ended well, or if the present run has lasted.
pub fn last_failure(entries: &[Entry], now: Timestamp) -> Option<String> {
    let is_start = |entry: &Entry| entry.is_systemds() && entry.message.starts_with("Start") && !entry.is_routine();
    let mut started_again = false;
    for run in entries.split_inclusive(is_start) {
        let failed = ["Failed with result", "entered failed state"];
        if let Some(end) = run.iter().find(|entry| entry.systemd_says(&failed)) {
            if started_again && age(now, end.at) > SAME_LOOP {
                return None;
            }
            let lines: Vec<_> = run.iter().filter(|entry| !is_start(entry)).collect();
            return Some(error_words::telling(&cause_of(&lines, end).message));
        }
        let ended_well = ["Deactivated successfully", "Succeeded."];
        if run.iter().any(|entry| entry.systemd_says(&ended_well)) {
            return None;
        }
        started_again = true;
    }
    None
}

fn cause_of<'a>(run: &[&'a Entry], end: &'a Entry) -> &'a Entry {
    // What a program logged long before it died says nothing about its death.
    let recent = || run.iter().copied().filter(|entry| age(end.at, entry.at).as_secs() < 3);
    let exit = recent().find(|entry| entry.systemd_says(&["Main process exited"]));
    let killed = exit.filter(|exit| exit.message.contains("code=killed"));
    let fatal = error_words::GO_CRASH_MARKERS.iter().chain(&FATAL).find_map(|marker| {
        recent().find(|entry| entry.message.contains(marker) && !entry.message.contains("Error syncing pod"))
    });
    // A dump of all goroutines can be longer than what is read, and its last line is any frame.
    let is_dump = recent().any(|entry| entry.message.contains(".go:") && entry.message.contains(" +0x"));
    let last_words = || recent().find(|entry| !is_dump && !entry.is_routine());
    killed.or(fatal).or_else(last_words).or(exit).unwrap_or(end)
}

/// The kubelet's newest error since `since` about its Node, its Lease or its certificate.
pub fn last_complaint(entries: &[Entry], since: Timestamp) -> Option<String> {
    let topics = [
        "register node",
        "node status",
        " lease",
        "certificate signing",
        "certificate_manager",
    ];
    let mut errors = entries
        .iter()
        .filter(|entry| entry.at >= since && entry.has_klog_level('E'));
    let complaint = errors.find(|entry| topics.iter().any(|topic| entry.message.contains(topic)))?;
    Some(error_words::telling(&complaint.message))
}

/// containerd goes on without a plugin that does not load. One failure takes others with it, so the first counts.
pub fn plugin_failure(entries: &[Entry]) -> Option<String> {
    let run = entries.iter().take_while(|entry| !entry.systemd_says(&["Starting "]));
    let first = run
        .filter(|entry| entry.message.contains("failed to load plugin"))
        .last()?;
    Some(error_words::telling(&first.message))
}

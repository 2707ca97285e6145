//! The names that log rotation gives to files, and logrotate's list of the logs that it rotates.

use std::ops::RangeInclusive;

const COMPRESSED: [&str; 4] = [".gz", ".xz", ".zst", ".bz2"];

/// What the stock syslog configurations of Debian, Red Hat and SUSE write.
const SYSTEM_LOGS: [&str; 14] = [
    "auth.log",
    "boot.log",
    "cron",
    "cron.log",
    "daemon.log",
    "debug",
    "kern.log",
    "mail.log",
    "maillog",
    "messages",
    "secure",
    "syslog",
    "user.log",
    "warn",
];

/// How a file's name says that it was rotated. The name alone proves nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Suffix {
    /// `app.log.1`, `app.log.2.gz`.
    Number,
    /// `app.log-20260101`, which is also what a program that writes straight to dated names makes.
    Date,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RotatedName<'a> {
    /// The name of the log that it would have come from.
    pub live: &'a str,
    pub suffix: Suffix,
}

fn digits(text: &str, count: RangeInclusive<usize>) -> bool {
    count.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn hex(text: &str, count: usize) -> bool {
    text.len() == count && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The kubelet's `0.log.20260101-120000`, with or without `.gz`. A `.tmp` file is being compressed.
pub fn container_log(name: &str) -> bool {
    let plain = name.strip_suffix(".gz").unwrap_or(name);
    let Some((attempt, stamp)) = plain.split_once(".log.") else {
        return false;
    };
    let Some((day, time)) = stamp.split_once('-') else {
        return false;
    };
    digits(attempt, 1..=10) && digits(day, 8..=8) && digits(time, 6..=6)
}

/// A journal that journald has archived, or has set aside as damaged (`.journal~`).
pub fn archived_journal(name: &str) -> bool {
    let Some((_, rest)) = name.rsplit_once('@') else {
        return false;
    };
    let parts: Vec<_> = rest.split(['-', '.']).collect();
    match parts[..] {
        [id, sequence, time, "journal"] => hex(id, 32) && hex(sequence, 16) && hex(time, 16),
        [time, random, "journal~"] => hex(time, 16) && hex(random, 16),
        _ => false,
    }
}

pub fn system_log(name: &str) -> bool {
    SYSTEM_LOGS.contains(&name)
}

/// `None` unless the name is that of a log, followed by one of logrotate's suffixes.
pub fn host_log(name: &str) -> Option<RotatedName<'_>> {
    let uncompressed = COMPRESSED.iter().find_map(|ending| name.strip_suffix(ending));
    let plain = uncompressed.unwrap_or(name);
    let (live, rest) = plain.split_at(plain.rfind(['.', '-'])?);
    let suffix = match rest.split_at(1) {
        (".", number) if digits(number, 1..=3) => Suffix::Number,
        ("-", date) if digits(date, 8..=10) => Suffix::Date,
        _ => return None,
    };
    // People rotate backups with logrotate too.
    let is_log = system_log(live) || [".log", "_log"].iter().any(|ending| live.ends_with(ending));
    is_log.then_some(RotatedName { live, suffix })
}

/// The paths in logrotate's state file, whose lines read `"/var/log/syslog" 2026-1-1-0:0:0`.
pub fn logrotate_state(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| {
        let (path, _date) = line.strip_prefix('"')?.rsplit_once("\" ")?;
        Some(path)
    })
}

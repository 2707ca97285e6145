//! The journal, through the node's journalctl. One run reads what is there, and a second one follows.

use std::io::{PipeReader, Read};
use std::os::fd::AsFd;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use jiff::Timestamp;

use super::reader::{CHUNK, Position, Progress, Reader, is_readable, wait_for};
use super::units::resolve_unit;
use crate::facts::rules::quote;
use crate::host::Root;
use crate::host::journal::Journal;
use crate::model::rules::JournalFilter;
use crate::parse::journal_json;

/// journald's longest line, with each byte written as a number.
const LONGEST_ENTRY: usize = 256 * 1024;
/// Installing a package can point an alias at another unit.
const RESOLVE_INTERVAL: Duration = Duration::from_mins(1);

struct Run {
    child: Child,
    output: PipeReader,
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ended = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct JournalReader {
    root: Root,
    journal: Journal,
    filter: JournalFilter,
    /// The unit of `filter` with its aliases resolved.
    resolved_unit: Option<String>,
    resolved_at: Instant,
    since: Timestamp,
    cursor: Option<String>,
    run: Option<Run>,
    has_caught_up: bool,
    /// The start of a line whose end has not come yet.
    line: Vec<u8>,
    /// The last line that was no entry.
    complaint: String,
}

/// Returns journalctl's output as the error if the journal, or the part of it that `unit` selects, has no entry.
fn probe_entries(journal: &Journal, filter: &JournalFilter, unit: Option<&str>) -> anyhow::Result<Result<(), String>> {
    let mut arguments = ["--no-pager", "--lines=1", "--output=json"].map(String::from).to_vec();
    arguments.extend(filter.directory.iter().map(|path| format!("--directory={path}")));
    arguments.extend(unit.map(|unit| format!("--unit={unit}")));
    let (child, output) = journal.start(&arguments).context("cannot start journalctl")?;
    let mut run = Run { child, output };
    let mut said = Vec::new();
    run.output.by_ref().take(LONGEST_ENTRY as u64).read_to_end(&mut said)?;
    let said = String::from_utf8_lossy(&said);
    let has_entry = said.lines().any(|line| line.starts_with('{'));
    Ok(if has_entry { Ok(()) } else { Err(quote(&said)) })
}

impl JournalReader {
    pub fn open(root: &Root, filter: &JournalFilter, from: Option<Position>, since: Timestamp) -> anyhow::Result<Self> {
        let journal = Journal::find(root)?;
        // With no files to read, as after a change of the machine id, journalctl prints nothing and succeeds.
        if let Err(output) = probe_entries(&journal, filter, None)? {
            bail!("journalctl finds no entry at all in this node's journal {output}");
        }
        let resolved_unit = filter.unit.as_ref().and_then(|unit| resolve_unit(root, unit));
        // A glob, a scope or a transient unit that has exited has entries, and no unit file.
        if let Some(unit) = &filter.unit
            && resolved_unit.is_none()
            && probe_entries(&journal, filter, Some(unit))?.is_err()
        {
            bail!("the unit {unit} does not exist on this node: it has no unit file and no journal entry");
        }
        Ok(Self {
            root: root.clone(),
            resolved_unit,
            resolved_at: Instant::now(),
            journal,
            filter: filter.clone(),
            since,
            cursor: match from {
                Some(Position::Journal(cursor)) => Some(cursor),
                _ => None,
            },
            run: None,
            has_caught_up: false,
            line: Vec::new(),
            complaint: String::new(),
        })
    }

    fn start(&self) -> anyhow::Result<Run> {
        let mut arguments = ["--no-pager", "--all", "--output=json"].map(String::from).to_vec();
        arguments.push(format!("--output-fields={}", journal_json::FIELDS));
        // Where the cursor's entry is gone, `--after-cursor` would skip the next one.
        arguments.push(match &self.cursor {
            Some(cursor) => format!("--cursor={cursor}"),
            None => format!("--since=@{}", self.since.as_second().max(0)),
        });
        let filters = [
            ("unit", &self.filter.unit),
            ("unit", &self.resolved_unit),
            ("identifier", &self.filter.identifier),
            ("directory", &self.filter.directory),
        ];
        arguments.extend(
            filters
                .iter()
                .filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?))),
        );
        if self.has_caught_up {
            arguments.extend(["--follow".into(), "--no-tail".into()]);
        }
        let (child, output) = self.journal.start(&arguments).context("cannot start journalctl")?;
        Ok(Run { child, output })
    }

    /// Restarts journalctl from the cursor if the unit's name now resolves to another unit.
    fn refresh_unit(&mut self) {
        let Some(unit) = (self.filter.unit.as_ref()).filter(|_| self.resolved_at.elapsed() >= RESOLVE_INTERVAL) else {
            return;
        };
        self.resolved_at = Instant::now();
        let resolved_unit = resolve_unit(&self.root, unit);
        if resolved_unit.is_some() && resolved_unit != self.resolved_unit {
            self.resolved_unit = resolved_unit;
            self.run = None;
            self.line.clear();
        }
    }

    /// Returns how many entries were lost.
    fn end_line(&mut self, each: &mut dyn FnMut(Timestamp, &str)) -> u64 {
        let line = std::mem::take(&mut self.line);
        match journal_json::entry(&line) {
            Some(entry) if self.cursor.as_ref() == Some(&entry.cursor) => {}
            Some(entry) => {
                // As a host service the agent logs the lines that match, which would then match again.
                if entry.identifier != "nodetend" {
                    each(entry.at, &entry.message);
                }
                self.cursor = Some(entry.cursor);
                return entry.dropped_count;
            }
            None if line.starts_with(b"{") => return 1,
            None if line.starts_with(b"-- ") => {}
            None => self.complaint = quote(&String::from_utf8_lossy(&line)),
        }
        0
    }
}

impl Reader for JournalReader {
    fn read(&mut self, each: &mut dyn FnMut(Timestamp, &str)) -> anyhow::Result<Progress> {
        self.refresh_unit();
        let mut run = match self.run.take() {
            Some(run) => run,
            None => self.start()?,
        };
        let mut progress = Progress::default();
        if !is_readable(run.output.as_fd(), if self.has_caught_up { 0 } else { 200 }) {
            progress.is_last = self.has_caught_up;
            self.run = Some(run);
            return Ok(progress);
        }
        let mut chunk = vec![0; CHUNK];
        let length = run.output.read(&mut chunk)?;
        if length == 0 {
            let status = run.child.wait()?;
            if self.has_caught_up || !status.success() {
                bail!("journalctl ended ({status}): {}", self.complaint);
            }
            self.has_caught_up = true;
            progress.is_last = true;
            return Ok(progress);
        }
        self.run = Some(run);
        for piece in chunk[..length].split_inclusive(|byte| *byte == b'\n') {
            let room = LONGEST_ENTRY - self.line.len();
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                progress.lost += self.end_line(each);
            }
        }
        Ok(progress)
    }

    fn wait(&mut self) {
        if let Some(run) = &self.run {
            wait_for(run.output.as_fd());
        }
    }

    fn position(&self) -> Option<Position> {
        self.cursor.clone().map(Position::Journal)
    }
}

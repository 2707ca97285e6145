//! A log file that is rotated by renaming or by copying, or is truncated.
//!
//! Whichever file holds the position is read to its end. Then come the rotated files that were written later, and then
//! the one that has the log's name.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use jiff::Timestamp;

use super::reader::{CHUNK, FilePosition, Position, Progress, Reader};
use crate::host::Root;
use crate::host::root::{file_name, missing, modified_at, parent};
use crate::text::digest;
use crate::{clock, sort};

const TAIL: u64 = 256;
const BUSY_PAUSE: Duration = Duration::from_millis(50);
const IDLE_PAUSE: Duration = Duration::from_millis(500);

enum Step {
    More,
    End,
    Truncated,
}

/// A file's inode, length and time.
type Version = (u64, u64, Timestamp);

pub struct FileReader {
    root: Root,
    path: String,
    /// Set if the lines tell their time. A file that was written since then is first read from its start.
    since: Option<Timestamp>,
    position: Option<FilePosition>,
    held: Option<File>,
    /// To be read once `held` has nothing more.
    next: Option<File>,
    /// What had the log's name when the directory was last listed for `held`.
    listed_at: Option<Version>,
    was_busy: bool,
}

impl FileReader {
    pub fn new(root: &Root, path: &str, position: Option<Position>, since: Option<Timestamp>) -> Self {
        Self {
            root: root.clone(),
            path: path.into(),
            since,
            position: match position {
                Some(Position::File(position)) => Some(position),
                _ => None,
            },
            held: None,
            next: None,
            listed_at: None,
            was_busy: false,
        }
    }

    /// Nothing but a regular file is opened, since opening a device can have an effect.
    fn open(&self, path: &str) -> io::Result<File> {
        if !self.root.metadata(path)?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let mut options = File::options();
        options.read(true).custom_flags(nix::libc::O_NONBLOCK);
        options.open(self.root.locate(path)?)
    }

    /// Such as `app.log.1` and `app.log-20270131`, but none that is compressed. The oldest is first.
    fn rotated(&self) -> Vec<(String, Metadata)> {
        let is_suffix = |suffix: &str| {
            let is_plain = |character: char| character.is_ascii_digit() || ".-_:T".contains(character);
            suffix == ".old" || suffix.starts_with(['.', '-', '_']) && suffix.chars().all(is_plain)
        };
        let mut paths: Vec<_> = self.root.children(parent(&self.path)).collect();
        paths.retain(|path| {
            file_name(path)
                .strip_prefix(file_name(&self.path))
                .is_some_and(is_suffix)
        });
        let described = |path: String| self.root.metadata(&path).ok().map(|metadata| (path, metadata));
        let mut files = paths.into_iter().filter_map(described).collect();
        sort::by_key(&mut files, |(_, metadata)| modified_at(metadata));
        files
    }

    fn rotated_after(&self, time: Timestamp) -> Option<File> {
        let mut later = self
            .rotated()
            .into_iter()
            .filter(|(_, metadata)| modified_at(metadata) > time);
        later.find_map(|(path, _)| self.open(&path).ok())
    }

    /// The file that has the position: the same one under any name, or else a copy of it.
    fn holder(&self, position: &FilePosition) -> Option<File> {
        let is_same = |file: &File| file.metadata().is_ok_and(|metadata| metadata.ino() == position.inode);
        let fits = |file: &File| tail(file, position.offset).is_ok_and(|tail| tail == position.tail);
        if let Some(file) = self.open(&self.path).ok().filter(|file| is_same(file) && fits(file)) {
            return Some(file);
        }
        let rotated = self.rotated();
        // An older file can hold the same lines by chance.
        let recent = rotated
            .iter()
            .filter(|(_, metadata)| modified_at(metadata) >= position.modified);
        let fitting = || recent.clone().filter_map(|(path, _)| self.open(path).ok()).filter(fits);
        fitting()
            .find(is_same)
            .or_else(|| fitting().find(|_| position.offset > 0))
    }

    fn find(&mut self) -> io::Result<File> {
        self.listed_at = None;
        self.next = None;
        if let Some(position) = &self.position {
            if let Some(file) = self.holder(position) {
                return Ok(file);
            }
            let file = self
                .rotated_after(position.modified)
                .map_or_else(|| self.open(&self.path), Ok)?;
            return self.begin(file, 0);
        }
        let file = self.open(&self.path).inspect_err(|error| {
            // All that a file holds once it appears is new.
            self.position = missing(error).then(|| FilePosition {
                modified: clock::now(),
                ..FilePosition::default()
            });
        })?;
        let metadata = file.metadata()?;
        let has_news = self.since.is_some_and(|since| modified_at(&metadata) >= since);
        self.begin(file, if has_news { 0 } else { metadata.len() })
    }

    /// At a file's very start there are no old bytes to show a truncation. Only a copy that was made meanwhile does.
    fn copy_of_unread(&self, file: &File) -> Option<File> {
        let position = self.position.as_ref().filter(|position| position.offset == 0)?;
        let original = file.metadata().ok()?;
        if modified_at(&original) <= position.modified {
            return None;
        }
        let copy = self.rotated_after(position.modified)?;
        let metadata = copy.metadata().ok()?;
        // A file that was renamed, and is still written, is older.
        let is_new = metadata.created().ok()? > SystemTime::try_from(position.modified).ok()?;
        (is_new && metadata.ino() != original.ino()).then_some(copy)
    }

    fn begin(&mut self, file: File, offset: u64) -> io::Result<File> {
        let metadata = file.metadata()?;
        self.listed_at = None;
        self.position = Some(FilePosition {
            inode: metadata.ino(),
            offset,
            tail: tail(&file, offset)?,
            modified: modified_at(&metadata),
            is_in_line: false,
        });
        Ok(file)
    }

    /// The file that the writer has gone on to, if it has left `held`.
    fn successor(&mut self, held: &Metadata) -> io::Result<Option<File>> {
        let named = match self.root.metadata(&self.path) {
            Ok(named) if named.ino() == held.ino() => return Ok(None),
            Ok(named) => (named.ino(), named.len(), modified_at(&named)),
            Err(error) if missing(&error) => Version::default(),
            Err(error) => return Err(error),
        };
        if self.listed_at.replace(named) != Some(named)
            && let Some(file) = self.rotated_after(modified_at(held))
            && file.metadata()?.ino() != held.ino()
        {
            return Ok(Some(file));
        }
        // After a rename the writer stays with the old file until it is told.
        let has_moved = named.1 > 0 || held.nlink() == 0;
        has_moved.then(|| self.open(&self.path)).transpose()
    }

    fn step(&mut self, file: &File, each: &mut dyn FnMut(Timestamp, &str)) -> io::Result<Step> {
        let position = self.position.get_or_insert_default();
        let known = usize::try_from(position.offset.min(TAIL)).unwrap_or_default();
        let metadata = file.metadata()?;
        let waiting = usize::try_from(metadata.len().saturating_sub(position.offset)).unwrap_or(CHUNK);
        // One read gives both the old bytes and the new, so no truncation can come between them.
        let mut buffer = vec![0; known + waiting.min(CHUNK)];
        let length = file.read_at(&mut buffer, position.offset - known as u64)?;
        if length < known || fingerprint(&buffer[..known]) != position.tail {
            return Ok(Step::Truncated);
        }
        let fresh = &buffer[known..length];
        let whole = match fresh.iter().rposition(|byte| *byte == b'\n') {
            Some(last) => last + 1,
            None if fresh.len() == CHUNK || self.next.is_some() => fresh.len(),
            None => 0,
        };
        if whole == 0 {
            return Ok(Step::End);
        }
        position.modified = modified_at(&metadata);
        let at = position.modified.min(clock::now());
        for line in fresh[..whole].split_inclusive(|byte| *byte == b'\n') {
            // A writer that keeps its offset through a truncation leaves zeros before its next line.
            let Some(start) = line.iter().position(|byte| *byte != 0) else {
                continue;
            };
            if !position.is_in_line {
                each(
                    at,
                    String::from_utf8_lossy(&line[start..]).trim_end_matches(['\n', '\r']),
                );
            }
            position.is_in_line = !line.ends_with(b"\n");
        }
        let end = known + whole;
        position.inode = metadata.ino();
        position.offset += whole as u64;
        let kept = usize::try_from(position.offset.min(TAIL)).unwrap_or_default();
        position.tail = fingerprint(&buffer[end - kept..end]);
        self.was_busy = true;
        Ok(Step::More)
    }

    /// Returns whether the log has nothing more.
    fn advance(&mut self, each: &mut dyn FnMut(Timestamp, &str)) -> io::Result<bool> {
        let mut file = match self.held.take() {
            Some(file) => file,
            None => self.find()?,
        };
        if let Some(copy) = self.copy_of_unread(&file) {
            self.next = None;
            file = self.begin(copy, 0)?;
        }
        let mut is_last = false;
        self.held = match self.step(&file, each)? {
            Step::More => Some(file),
            Step::Truncated => None,
            Step::End => {
                if let Some(next) = self.next.take() {
                    Some(self.begin(next, 0)?)
                } else {
                    self.next = self.successor(&file.metadata()?)?;
                    is_last = self.next.is_none();
                    Some(file)
                }
            }
        };
        Ok(is_last)
    }
}

fn fingerprint(bytes: &[u8]) -> String {
    digest(bytes, 16)
}

fn tail(file: &File, offset: u64) -> io::Result<String> {
    let length = offset.min(TAIL);
    let mut bytes = vec![0; usize::try_from(length).unwrap_or_default()];
    file.read_exact_at(&mut bytes, offset - length)?;
    Ok(fingerprint(&bytes))
}

impl Reader for FileReader {
    fn read(&mut self, each: &mut dyn FnMut(Timestamp, &str)) -> anyhow::Result<Progress> {
        let is_last = self
            .advance(each)
            .with_context(|| format!("cannot read {}", self.path))?;
        Ok(Progress { is_last, lost: 0 })
    }

    fn wait(&mut self) {
        let was_busy = std::mem::take(&mut self.was_busy);
        std::thread::sleep(if was_busy { BUSY_PAUSE } else { IDLE_PAUSE });
    }

    fn position(&self) -> Option<Position> {
        self.position.clone().map(Position::File)
    }
}

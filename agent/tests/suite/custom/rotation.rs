//! A log file is read through rotations, truncations and restarts.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use nodetend::host::Root;
use nodetend::host::follow::{self, Position, Reader};
use nodetend::model::rules::{LineRules, Log};
use proptest::prelude::*;

use crate::fixture::seeded;

/// A program that logs, logrotate, and the agent's reader.
struct Rig {
    dir: tempfile::TempDir,
    writer: File,
    reader: Box<dyn Reader>,
    /// Each change gets a second of its own, since the file system's clock is coarse.
    clock: SystemTime,
    rotations: usize,
    written: Vec<String>,
    read: Vec<String>,
}

fn reader(dir: &tempfile::TempDir, position: Option<Position>) -> Box<dyn Reader> {
    let rules = LineRules::new(Log::File("/app.log".into()), Vec::new());
    follow::open(&Root::new(dir.path()), &rules, position, Timestamp::MIN).unwrap()
}

fn append_to(path: PathBuf) -> File {
    File::options().create(true).append(true).open(path).unwrap()
}

impl Rig {
    /// The reader has seen a log that holds `before`.
    fn new(before: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut rig = Self {
            writer: append_to(dir.path().join("app.log")),
            reader: reader(&dir, None),
            dir,
            clock: SystemTime::UNIX_EPOCH + Duration::from_hours(400_000),
            rotations: 0,
            written: Vec::new(),
            read: Vec::new(),
        };
        rig.append(before);
        rig.catch_up();
        rig
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn tick(&mut self) -> SystemTime {
        self.clock += Duration::from_secs(1);
        self.clock
    }

    fn append(&mut self, text: &str) {
        self.writer.write_all(text.as_bytes()).unwrap();
        let now = self.tick();
        self.writer.set_modified(now).unwrap();
    }

    fn write(&mut self, lines: usize) {
        for _ in 0..lines {
            let line = format!("line {}", self.written.len());
            self.append(&format!("{line}\n"));
            self.written.push(line);
        }
    }

    /// Makes room for a new `app.log.1`.
    fn shift(&mut self) -> PathBuf {
        for number in (1..=self.rotations).rev() {
            let to = self.path(&format!("app.log.{}", number + 1));
            fs::rename(self.path(&format!("app.log.{number}")), to).unwrap();
        }
        self.rotations += 1;
        self.path("app.log.1")
    }

    /// The writer adds `late` lines to the old file before it is told.
    fn rename(&mut self, late: usize) {
        fs::rename(self.path("app.log"), self.shift()).unwrap();
        let fresh = append_to(self.path("app.log"));
        fresh.set_modified(self.tick()).unwrap();
        self.write(late);
        self.writer = fresh;
    }

    fn truncate(&mut self) {
        self.writer.set_len(0).unwrap();
        self.append("");
    }

    fn copy_and_truncate(&mut self) {
        let copy = self.shift();
        fs::copy(self.path("app.log"), &copy).unwrap();
        append_to(copy).set_modified(self.tick()).unwrap();
        self.truncate();
    }

    fn restart(&mut self) {
        self.reader = reader(&self.dir, self.reader.position());
    }

    fn catch_up(&mut self) {
        let mut each = |_, line: &str| self.read.push(line.into());
        assert!((0..1000).any(|_| self.reader.read(&mut each).unwrap().is_last));
    }
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Write(usize),
    Rename(usize),
    CopyAndTruncate,
    /// Nothing can bring back what was not read before it.
    ReadAndTruncate,
    Restart,
    Read,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (1..50_usize).prop_map(Step::Write),
        1 => (0..3_usize).prop_map(Step::Rename),
        1 => Just(Step::CopyAndTruncate),
        1 => Just(Step::ReadAndTruncate),
        2 => Just(Step::Restart),
        2 => Just(Step::Read),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_line_is_lost_or_repeated(starts_empty: bool, steps in prop::collection::vec(step(), 0..12)) {
        let mut rig = Rig::new(if starts_empty { "" } else { "from before the agent\n" });
        for step in steps {
            match step {
                Step::Write(lines) => rig.write(lines),
                Step::Rename(late) => rig.rename(late),
                Step::CopyAndTruncate => rig.copy_and_truncate(),
                Step::ReadAndTruncate => {
                    rig.catch_up();
                    rig.truncate();
                }
                Step::Restart => rig.restart(),
                Step::Read => rig.catch_up(),
            }
        }
        rig.catch_up();
        prop_assert_eq!(rig.read, rig.written);
    }
}

#[test]
fn a_line_is_read_once_it_is_whole() {
    let mut rig = Rig::new("");
    rig.append("one\r\ntw");
    rig.catch_up();
    rig.restart();
    rig.append("o\n");
    rig.catch_up();
    assert_eq!(rig.read, ["one", "two"]);
}

#[test]
fn a_very_long_line_is_one_line() {
    let mut rig = Rig::new("");
    rig.append(&format!("{}\nnext\n", "x".repeat(300_000)));
    rig.catch_up();
    assert_eq!((rig.read.len(), rig.read[1].as_str()), (2, "next"));
}

#[test]
fn a_missing_file_is_an_error_and_is_read_from_its_start_once_it_is_there() {
    let dir = tempfile::tempdir().unwrap();
    let mut reader = reader(&dir, None);
    let mut lines = Vec::new();
    let mut each = |_, line: &str| lines.push(line.to_owned());
    let error = reader.read(&mut each).unwrap_err();
    assert_eq!(error.to_string(), "cannot read /app.log");
    fs::write(dir.path().join("app.log"), "first\n").unwrap();
    reader.read(&mut each).unwrap();
    assert_eq!(lines, ["first"]);
}

//! A unit's log, through the node's own journalctl. The journal's format is systemd's to change.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, bail};

use super::{Root, unprivileged};
use crate::parse::error_words;
use crate::parse::journal::{self, Entry};

const PROGRAMS: [&str; 3] = [
    "/usr/bin/journalctl",
    "/bin/journalctl",
    "/run/current-system/sw/bin/journalctl",
];
/// The group of these directories may read the files in them.
const DIRECTORIES: [&str; 2] = ["/var/log/journal", "/run/log/journal"];

pub struct Journal {
    root: Root,
    program: &'static str,
    groups: Vec<u32>,
}

impl Journal {
    /// It can block.
    pub fn find(root: &Root) -> anyhow::Result<Self> {
        let program = PROGRAMS.into_iter().find(|path| root.exists(path));
        let program = program.context("this node has no journalctl")?;
        unprivileged::identify(root, program)?;
        let directories = DIRECTORIES.iter().filter_map(|path| root.metadata(path).ok());
        Ok(Self {
            root: root.clone(),
            program,
            groups: directories.map(|directory| directory.gid()).collect(),
        })
    }

    /// The unit's last lines, newest first.
    pub async fn tail(&self, unit: &str) -> anyhow::Result<Vec<Entry>> {
        let output = self.ask(unit, &[]).await?;
        let entries = journal::entries(&output);
        if entries.is_empty() {
            let said = output.lines().find(|line| !line.starts_with("--"));
            bail!(said.map_or(format!("the journal has nothing of {unit}"), error_words::telling));
        }
        Ok(entries)
    }

    /// Its lines of the last `minutes` that match, which reach further back. Not every journalctl can search.
    pub async fn search(&self, unit: &str, pattern: &str, minutes: u64) -> Vec<Entry> {
        let filters = [format!("--grep={pattern}"), format!("--since=-{minutes}min")];
        journal::entries(&self.ask(unit, &filters).await.unwrap_or_default())
    }

    /// Its last lines up to `time`, newest first.
    pub async fn until(&self, unit: &str, time: jiff::Timestamp) -> Vec<Entry> {
        let filter = format!("--until=@{}.{:06}", time.as_second(), time.subsec_microsecond());
        journal::entries(&self.ask(unit, &[filter]).await.unwrap_or_default())
    }

    /// Starts a run with no deadline, and returns it with its output.
    pub fn start(&self, arguments: &[String]) -> anyhow::Result<(std::process::Child, std::io::PipeReader)> {
        let (mut command, output) = unprivileged::command(&self.root, &self.groups, self.program, arguments, &[])?;
        Ok((command.spawn()?, output))
    }

    async fn ask(&self, unit: &str, filters: &[String]) -> anyhow::Result<String> {
        // Newest first, since the end of a long output is cut off.
        let form = ["--no-pager", "--output=short-unix", "--reverse", "--lines=500"];
        let mut arguments = form.map(String::from).to_vec();
        arguments.push(format!("--unit={unit}"));
        arguments.extend_from_slice(filters);
        let output = unprivileged::run_in_groups(&self.root, &self.groups, self.program, &arguments, &[]).await;
        output.context("journalctl failed")
    }
}

//! `nodetend validate`: a config or a monitor's file, and what its rules report on a saved log.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, ensure};

use crate::parse::monitor;
use crate::report::trial::Trial;
use crate::text::clean;
use crate::workstation::console::print;
use crate::{checks, clock, config_file};

/// Room for a journal entry in JSON.
const LONGEST_LINE: u64 = 256 * 1024;

/// With the name by which to speak of it.
fn open(path: &Path) -> anyhow::Result<(String, Box<dyn Read>)> {
    if path == Path::new("-") {
        return Ok(("standard input".into(), Box::new(io::stdin())));
    }
    let name = clean(&path.to_string_lossy());
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    Ok((name, Box::new(file)))
}

/// Returns whether the file is valid. What its rules find makes no difference to that.
pub fn validate(path: &Path, log: Option<&Path>) -> anyhow::Result<bool> {
    ensure!(
        path != Path::new("-") || log != Some(path),
        "the file and the log cannot both be standard input"
    );
    let (name, file) = open(path)?;
    let content = config_file::content(file).with_context(|| format!("cannot read {name}"))?;
    let refuse = |mistake: String| print(format!("{name}: {mistake}\n")).map(|()| false);
    if content.trim_ascii().is_empty() {
        return refuse("the file is empty; write `{}` for a config with only the defaults".into());
    }
    if monitor::is_meant(&content) {
        let monitor = match monitor::parse(&content) {
            Ok(monitor) => monitor,
            Err(mistake) => return refuse(mistake),
        };
        print(format!("{name} is a valid monitor.\n"))?;
        for note in &monitor.notes {
            print(format!("Not supported: {note}.\n"))?;
        }
        return log.map_or(Ok(true), |log| try_on(log, Trial::of_monitor(&monitor, clock::now())));
    }
    let config = match checks::parse_config(&content) {
        Ok(config) => config,
        Err(mistake) => return refuse(mistake),
    };
    if let Err(message) = checks::lint_config(&config) {
        return refuse(message);
    }
    print(format!("{name} is a valid config.\n"))?;
    log.map_or(Ok(true), |log| try_on(log, Trial::of_config(&config, clock::now())))
}

fn try_on(log: &Path, trial: Result<Trial, String>) -> anyhow::Result<bool> {
    let mut trial = trial.map_err(anyhow::Error::msg)?;
    let (name, log) = open(log)?;
    feed(&mut trial, BufReader::new(log)).with_context(|| format!("cannot read {name}"))?;
    print(trial.finish())?;
    Ok(true)
}

fn feed(trial: &mut Trial, mut log: impl BufRead) -> io::Result<()> {
    let mut line = Vec::new();
    while log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        if !line.ends_with(b"\n") {
            log.skip_until(b'\n')?;
        }
        trial.feed(String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']));
        line.clear();
    }
    Ok(())
}

//! The terminal of whoever typed the command.

use std::io::{IsTerminal, Write};

use anyhow::{Context, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::report::style::{BOLD, CYAN, PLAIN, Page, paint};
use crate::sync::blocking;
use crate::text::clean;

/// A reader that has gone away, as `head` does, is no error.
pub fn print(output: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match anstream::stdout().write_all(output.as_ref()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error).context("writing the output"),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)? + "\n")
}

pub fn say(text: &str) -> anyhow::Result<()> {
    let mut page = Page::default();
    page.paragraph(0, PLAIN, text);
    print(page.0)
}

/// The last line of a report, such as "Next: nodetend node n1".
pub fn suggest(purpose: &str, command: &str) -> anyhow::Result<()> {
    print(format!(
        "{} {}\n",
        paint(BOLD, format!("{purpose}:")),
        paint(CYAN, command)
    ))
}

/// On standard error, so that it stays out of JSON.
pub fn remark(text: &str) {
    show_progress("");
    let _closed = writeln!(std::io::stderr(), "{}", clean(text));
}

/// Replaces the terminal's current line.
pub fn show_progress(text: &str) {
    if std::io::stderr().is_terminal() {
        let _closed = write!(std::io::stderr(), "\r\x1b[K{}", clean(text));
    }
}

pub async fn confirm(question: &str) -> anyhow::Result<bool> {
    print(format!("{} [y/N] ", paint(BOLD, question)))?;
    let _closed = std::io::stdout().flush();
    let read_line = |()| std::io::stdin().lines().next().transpose();
    let answer = blocking((), read_line).await?.context("reading the answer")?;
    if answer.is_none() || !std::io::stdin().is_terminal() {
        print("\n")?;
    }
    ensure!(
        answer.is_some(),
        "nobody answered, so nothing was changed; --yes does not ask"
    );
    Ok(answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())))
}

/// From the first call on, Ctrl-C and its kin no longer end the process by themselves. So every later wait needs this too.
pub async fn unless_interrupted<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    tokio::select! {
        result = work => return result,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hang_up.recv() => {}
    }
    show_progress("");
    anyhow::bail!("interrupted")
}

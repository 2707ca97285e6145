//! Runs a program of the node without privileges, with no network, and briefly.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, killpg};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Gid, Pid, Uid};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use super::Root;
use crate::text;

const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: u64 = 256 * 1024;
/// Not `nobody`: pods with hostPID run as that user, and could read the files that the program is shown.
const UNUSED_ID: u32 = 65533;
/// Where the program finds the files that it is shown: a file system in memory that no other process sees.
pub const SHOWN_FILES: &str = "/tmp";

#[derive(Debug, Serialize, Deserialize)]
pub struct ShownFile {
    /// Relative to [`SHOWN_FILES`].
    pub name: String,
    pub content: Vec<u8>,
}

/// Only root can make namespaces and become nobody. Any other user runs the program as themselves.
pub fn shows_files() -> bool {
    Uid::effective().is_root()
}

/// What identifies one version of a file, if only root could have written it and the directories on the way to it.
pub fn identify(root: &Root, path: &str) -> io::Result<String> {
    let mut identity = String::new();
    root.walk(path, |part, file| {
        let others_write = !file.is_symlink() && file.mode() & 0o022 != 0;
        if file.uid() != 0 || others_write {
            return Err(io::Error::other(format!(
                "{path} was not run, because someone other than root can write {part}"
            )));
        }
        identity = format!(
            "{}:{}:{}:{}.{}",
            file.dev(),
            file.ino(),
            file.len(),
            file.ctime(),
            file.ctime_nsec()
        );
        Ok(())
    })?;
    Ok(identity)
}

/// The child's side: gives up everything, then becomes the kubelet. If any step fails, the kubelet does not run.
pub fn become_kubelet(root: &Path, groups: &[u32], command: &[String]) -> anyhow::Result<!> {
    let files: Vec<ShownFile> = serde_json::from_reader(io::stdin().lock()).context("reading the files to show")?;
    let privileged = Uid::effective().is_root();
    if privileged {
        leave_namespaces().context("leaving the node's network and mounts, which needs CAP_SYS_ADMIN")?;
    }
    if root != Path::new("/") {
        unistd::chroot(root).context("entering the host's root")?;
    }
    unistd::chdir("/")?;
    if privileged {
        show(&files).with_context(|| format!("mounting a private {SHOWN_FILES}"))?;
        unistd::setgroups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        unistd::setgid(Gid::from_raw(UNUSED_ID))?;
        unistd::setuid(Uid::from_raw(UNUSED_ID))?;
    }
    nix::sys::prctl::set_no_new_privs()?;
    let mut words = Vec::new();
    for word in command {
        words.push(CString::new(word.as_str())?);
    }
    let program = words.first().context("no program")?;
    unistd::execve(program, &words, &[c"PATH=/usr/bin:/bin", c"GOMAXPROCS=1"])?
}

fn leave_namespaces() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)?;
    // Otherwise a mount made here would spread back to the node.
    mount(
        None::<&str>,
        "/",
        None::<&str>,
        MsFlags::MS_REC | MsFlags::MS_PRIVATE,
        None::<&str>,
    )
}

#[expect(
    clippy::disallowed_methods,
    reason = "it writes to a private file system, not to the node"
)]
fn show(files: &[ShownFile]) -> io::Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("tmpfs"), SHOWN_FILES, Some("tmpfs"), flags, Some("mode=755"))?;
    umask(Mode::from_bits_truncate(0o022));
    for file in files {
        let path = Path::new(SHOWN_FILES).join(&file.name);
        if let Some(dir) = path.parent() {
            fs::create_dir_all(dir)?;
        }
        fs::write(path, &file.content)?;
    }
    Ok(())
}

/// Returns what it printed.
pub async fn run(root: &Root, path: &str, arguments: &[String], files: &[ShownFile]) -> anyhow::Result<String> {
    run_in_groups(root, &[], path, arguments, files).await
}

/// Like `run`, for a program that reads what only `groups` may.
pub async fn run_in_groups(
    root: &Root,
    groups: &[u32],
    path: &str,
    arguments: &[String],
    files: &[ShownFile],
) -> anyhow::Result<String> {
    let (command, reader) = command(root, groups, path, arguments, files)?;
    let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn()?;
    let mut output = Vec::new();
    let mut reader = tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into())?.take(MAX_OUTPUT);
    let read = tokio::time::timeout(TIME_LIMIT, reader.read_to_end(&mut output)).await;
    // The child is not reaped yet, so the group's number cannot have been reused.
    let group = Pid::from_raw(child.id().context("no PID")?.try_into()?);
    let _gone = killpg(group, Signal::SIGKILL);
    let _reaped = tokio::time::timeout(TIME_LIMIT, child.wait()).await;
    read.map_err(|_| anyhow!("it did not answer within {}", text::duration(TIME_LIMIT)))??;
    ensure!(!output.is_empty(), "it printed nothing");
    Ok(String::from_utf8_lossy(&output).into_owned())
}

/// What starts the program, and the pipe that gets its output. The pipe ends only once the command has been dropped.
pub fn command(
    root: &Root,
    groups: &[u32],
    path: &str,
    arguments: &[String],
    files: &[ShownFile],
) -> anyhow::Result<(std::process::Command, io::PipeReader)> {
    let mut input = File::from(memfd_create("files", MemfdFlags::CLOEXEC)?);
    serde_json::to_writer(BufWriter::new(&mut input), files)?;
    input.rewind()?;
    let (reader, writer) = io::pipe()?;
    let mut command = std::process::Command::new("/proc/self/exe");
    command
        .args(["ask-kubelet", "--host-root"])
        .arg(root.prefix())
        .args(groups.iter().map(|group| format!("--group={group}")))
        .args(["--", path])
        .args(arguments)
        .env_clear()
        .stdin(input)
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0);
    Ok((command, reader))
}

//! Runs one of the operator's programs, with a deadline and bounded output. It runs as root, and may change anything.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, Uid};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::enclosure::{Enclosure, MEMORY_BYTES};
use super::launcher::OF_EVERY_POD;
use crate::host::Root;
use crate::model::rules::{Answer, Health};
use crate::sync::blocking;
use crate::text;

const KEPT_BYTES: usize = 4096;
/// Reading costs the agent time, so a program that prints more is ended.
const MOST_BYTES: u64 = 4 << 20;
const TIME_TO_DIE: Duration = Duration::from_secs(1);
/// How the launcher's own error starts.
const LAUNCHER: &str = "nodetend: ";

pub struct Program {
    root: Root,
    node_name: String,
    command: Vec<String>,
    enclosure: Option<(String, Enclosure)>,
    /// A run that did not end when it was killed, such as one that waits for a dead mount.
    stuck: Option<Child>,
}

impl Drop for Program {
    fn drop(&mut self) {
        if let Some((_, enclosure)) = &self.enclosure {
            enclosure.remove();
        }
    }
}

impl Program {
    /// With a name for its cgroup, the program gets limits of its own. Only root can make one.
    pub fn new(root: &Root, node_name: &str, command: &[String], cgroup: Option<String>) -> Self {
        let with_enclosure = |name: String| {
            let enclosure = Enclosure::named(root.prefix(), &name);
            (name, enclosure)
        };
        Self {
            root: root.clone(),
            node_name: node_name.into(),
            command: command.to_vec(),
            enclosure: cgroup.filter(|_| Uid::effective().is_root()).map(with_enclosure),
            stuck: None,
        }
    }

    fn name(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }

    pub async fn run(&mut self, limit: Duration) -> Answer {
        let answer = self.try_to_run(limit).await;
        answer.unwrap_or_else(|error| Answer::new(Health::NotRun, format!("cannot run {}: {error}", self.name())))
    }

    fn start(&mut self) -> anyhow::Result<Child> {
        self.stuck.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        ensure!(self.stuck.is_none(), "its last run is stuck in the kernel");
        let mut command = Command::new("/proc/self/exe");
        command
            .args(["run-program", "--host-root"])
            .arg(self.root.prefix())
            .args(self.enclosure.iter().map(|(name, _)| format!("--cgroup={name}")))
            .arg("--")
            .args(&self.command)
            .env("NODE_NAME", &self.node_name)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        Ok(command.spawn()?)
    }

    async fn try_to_run(&mut self, limit: Duration) -> anyhow::Result<Answer> {
        let mut child = self.start()?;
        let group = Pid::from_raw(child.id().context("no PID")?.try_into()?);
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let mut reading = Box::pin(futures::future::try_join(
            drain(stdout, &mut output),
            drain(stderr, &mut errors),
        ));
        let mut is_read = false;
        // The program's end counts, not that of its output: a child that it leaves behind keeps the pipes open.
        let ending = async {
            tokio::select! {
                read = &mut reading => {
                    is_read = true;
                    read?;
                }
                _ = child.wait() => {}
            }
            child.wait().await.map_err(|error| error.to_string())
        };
        let late = |_| Err(format!("did not end within {}", text::duration(limit)));
        let ending = timeout(limit, ending).await.unwrap_or_else(late);

        let _gone = killpg(group, Signal::SIGKILL);
        if let Some((_, enclosure)) = &self.enclosure {
            blocking(enclosure.clone(), |enclosure| enclosure.empty()).await?;
        }
        if timeout(TIME_TO_DIE, child.wait()).await.is_err() {
            self.stuck = Some(child);
        }
        if !is_read {
            let _enough = timeout(TIME_TO_DIE, &mut reading).await;
        }
        drop(reading);
        let has_failed = ending.as_ref().is_ok_and(|status| !status.success());
        let find_path = |(root, errors): (Root, Vec<u8>)| find_pod_only_path(&root, &String::from_utf8_lossy(&errors));
        if has_failed && let Some(path) = blocking((self.root.clone(), errors.clone()), find_path).await? {
            anyhow::bail!(
                "it opens {path}, which exists in the agent's pod but not on the node; use a path relative to \"$(dirname \"$0\")\""
            );
        }
        Ok(match ending {
            Ok(status) => self.answer(status, &output, &errors),
            Err(why) => Answer::new(Health::Unclear, format!("{} {why}", self.name())),
        })
    }

    fn answer(&self, status: ExitStatus, output: &[u8], errors: &[u8]) -> Answer {
        let said = String::from_utf8_lossy(if output.trim_ascii().is_empty() { errors } else { output });
        let said = said.trim();
        let name = self.name();
        let summarize_exit = |code| format!("{name} exited with {code}");
        let with_output = |health, code, message: &str| Answer {
            exit_summary: Some(summarize_exit(code)),
            ..Answer::new(health, message)
        };
        match (status.code(), said.strip_prefix(LAUNCHER)) {
            (Some(0), _) => with_output(Health::Well, 0, said),
            (Some(1), _) => with_output(Health::Faulty, 1, said),
            (Some(2), Some(why)) => Answer::new(Health::NotRun, why),
            (Some(code), _) if said.is_empty() => Answer::new(Health::Unclear, summarize_exit(code)),
            (Some(code), _) => with_output(Health::Unclear, code, &format!("{}: {said}", summarize_exit(code))),
            (None, _) => {
                let signal = status.signal().unwrap_or_default();
                let mut words = vec![format!("{name} was ended by signal {signal}")];
                if signal == Signal::SIGKILL as i32 && self.enclosure.is_some() {
                    words.push(format!("it may use {} of memory", text::bytes(MEMORY_BYTES)));
                }
                Answer::new(Health::Unclear, words.join("; "))
            }
        }
    }
}

/// A path that a shell reports as missing in `errors`, and that only the agent's pod has. Such a failure is no finding.
fn find_pod_only_path(root: &Root, errors: &str) -> Option<String> {
    let lines = errors
        .lines()
        .filter(|line| line.contains("No such file") || line.ends_with("not found"));
    let words = lines.flat_map(|line| line.split([' ', ':', '\'']));
    let mut paths =
        words.filter(|word| word.starts_with('/') && !OF_EVERY_POD.iter().any(|common| word.starts_with(common)));
    paths
        .find(|path| Path::new(path).is_file() && !root.exists(path))
        .map(Into::into)
}

/// Keeps the start of the output, and reads the rest only so that the program is not held up.
async fn drain(mut pipe: impl AsyncRead + Unpin, kept: &mut Vec<u8>) -> Result<(), String> {
    let mut chunk = vec![0; 4 * KEPT_BYTES];
    let mut total = 0;
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        kept.extend_from_slice(&chunk[..length.min(KEPT_BYTES - kept.len())]);
        total += length as u64;
        if total > MOST_BYTES {
            return Err(format!("printed more than {}", text::bytes(MOST_BYTES)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_file_that_the_pod_has_is_blamed_on_the_script() -> std::io::Result<()> {
        let node_directory = tempfile::tempdir()?;
        let pod_file = tempfile::NamedTempFile::new()?;
        let path = pod_file.path().display().to_string();
        let errors = format!("/proc/1/root/config/check.sh: line 2: {path}: No such file or directory");
        let node = Root::new(node_directory.path());
        assert_eq!(find_pod_only_path(&node, &errors), Some(path.clone()));
        assert_eq!(find_pod_only_path(&Root::new(Path::new("/")), &errors), None);
        assert_eq!(find_pod_only_path(&node, &format!("{path} is too old")), None);
        assert_eq!(
            find_pod_only_path(&node, "cat: /dev/nvidia0: No such file or directory"),
            None
        );
        Ok(())
    }
}

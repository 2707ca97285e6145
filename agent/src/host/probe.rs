//! Asks a kubelet binary for its version, and whether it would accept the next start's command line and config files.
//!
//! No question lets it start. First it parses the command line behind `--version`, and exits. Only a command line that
//! passes this is run again, with a port at its end that the kubelet must refuse when it validates its config.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use tokio::time::Instant;

use super::Root;
use super::kubelet_settings::ConfigFiles;
use super::unprivileged::{self, ShownFile};
use crate::model::{NoVerdict, Rejection, Settings, Sourced, unknown};
use crate::parse::flags::Flags;
use crate::parse::kubelet_output::{self, Mistake};
use crate::text;

/// A run that failed to start or to end may have met a passing shortage, such as a cold disk cache on a busy node.
const FIRST_RETRY: Duration = Duration::from_secs(30);
const SLOWEST_RETRY: Duration = Duration::from_mins(10);
const MAX_ANSWERS: usize = 64;
const MAX_REJECTED_FLAGS: usize = 8;
const NO_PORT: &str = "99999";

/// What the unit's files would give the kubelet.
pub struct Start<'a> {
    pub words: &'a [Sourced],
    pub settings: Option<&'a Settings>,
    /// `None` if one of them cannot be read.
    pub files: Option<&'a ConfigFiles>,
}

/// What kubelets have answered, so that each version of a file runs once for each question.
#[derive(Default)]
pub struct KubeletAnswers {
    known: HashMap<String, Answer>,
}

struct Answer {
    at: Instant,
    /// How long it stands if it is a failure.
    retry_after: Duration,
    output: Result<String, NoVerdict>,
}

fn next_retry(earlier: Option<Duration>) -> Duration {
    earlier.map_or(FIRST_RETRY, |wait| SLOWEST_RETRY.min(wait * 2))
}

/// The questions to one binary.
pub struct Probe<'a> {
    pub root: &'a Root,
    pub path: &'a str,
    pub answers: &'a mut KubeletAnswers,
}

impl Probe<'_> {
    async fn ask(&mut self, arguments: &[String], files: &[ShownFile]) -> Result<String, NoVerdict> {
        let identity = unprivileged::identify(self.root, self.path).map_err(anyhow::Error::from)?;
        let key = text::digest(format!("{identity} {arguments:?} {files:?}").as_bytes(), 32);
        let known = &mut self.answers.known;
        if let Some(answer) = known.get(&key)
            && (answer.output.is_ok() || answer.at.elapsed() < answer.retry_after)
        {
            return answer.output.clone();
        }
        let retry_after = next_retry(known.get(&key).map(|failure| failure.retry_after));
        let run = unprivileged::run(self.root, self.path, arguments, files).await;
        let output = match run.with_context(|| format!("running {}", self.path)) {
            Ok(output) => Ok(kubelet_output::without_chatter(&output)),
            Err(error) => Err(error.into()),
        };
        if known.len() >= MAX_ANSWERS {
            known.clear();
        }
        known.insert(
            key,
            Answer {
                at: Instant::now(),
                retry_after,
                output: output.clone(),
            },
        );
        output
    }

    pub async fn version(&mut self) -> Result<String, NoVerdict> {
        let output = self.ask(&["--version".into()], &[]).await?;
        if let Some(version) = kubelet_output::version(&output) {
            return Ok(version.into());
        }
        let first_line = text::shorten(&text::redact(output.lines().next().unwrap_or_default()), 200);
        unknown(format!("{} --version printed no version: {first_line}", self.path))
    }

    pub async fn rejections(&mut self, start: &Start<'_>) -> Result<Vec<Rejection>, NoVerdict> {
        // One of these could cancel our own `--version`, or answer in place of the config's validation.
        if let Some(word) = start.words.iter().find(|word| asks_for_text(&word.value)) {
            return unknown(format!("{} gives the kubelet --version or --help", word.file));
        }
        let rejected = self.rejected_words(start.words).await?;
        if !rejected.is_empty() {
            return Ok(rejected);
        }
        self.no_flag_is_swallowed(start.words).await?;
        self.rejected_settings(start).await
    }

    /// Has the kubelet parse these words, and nothing more.
    async fn mistake_in(&mut self, words: &[Sourced]) -> Result<Option<Mistake>, NoVerdict> {
        let mut arguments = vec!["--version".to_owned()];
        arguments.extend(words.iter().map(|word| word.value.clone()));
        let output = self.ask(&arguments, &[]).await?;
        if let Some(mistake) = kubelet_output::mistake(&output) {
            return Ok(Some(mistake));
        }
        if kubelet_output::version(&output).is_some() {
            return Ok(None);
        }
        // Without arguments, the reason can be shown with no risk of quoting a secret.
        self.version().await?;
        if let Some(words) = kubelet_output::refusal(&output, values(words)) {
            return Ok(Some(Mistake::Other(words)));
        }
        unknown(format!(
            "{} stopped at its command line, for a reason that nodetend does not know",
            self.path
        ))
    }

    /// The kubelet names one mistake at a time, so each flag that it refuses is taken out to find the next.
    async fn rejected_words(&mut self, words: &[Sourced]) -> Result<Vec<Rejection>, NoVerdict> {
        let mut words = words.to_vec();
        let mut rejected = Vec::new();
        while rejected.len() < MAX_REJECTED_FLAGS
            && let Some(mistake) = self.mistake_in(&words).await?
        {
            rejected.push(rejection(&mistake, &words));
            let (Mistake::UnknownFlag(name) | Mistake::InvalidValue(name)) = &mistake else {
                break;
            };
            words = without_flag(&words, name);
        }
        Ok(rejected)
    }

    /// In `--node-ip $EMPTY --config=x` the kubelet takes the second flag for the value of the first. It may start all
    /// the same, but not with the flags that we have read. Only the binary knows which of its flags take a value.
    async fn no_flag_is_swallowed(&mut self, words: &[Sourced]) -> Result<(), NoVerdict> {
        for (index, pair) in words.windows(2).enumerate() {
            let bare = pair[0].value.starts_with('-') && !pair[0].value.contains('=');
            if bare
                && pair[1].value.starts_with('-')
                && let Some(Mistake::MissingValue(name)) = self.mistake_in(&words[..=index]).await?
            {
                let file = &pair[0].file;
                return unknown(format!(
                    "--{name} in {file} has no value, so the kubelet takes the next flag for one"
                ));
            }
        }
        Ok(())
    }

    /// The kubelet lists every invalid setting at once. Given a port that cannot exist, it stops at that list or earlier.
    async fn rejected_settings(&mut self, start: &Start<'_>) -> Result<Vec<Rejection>, NoVerdict> {
        let Some(files) = start.files else {
            return unknown("the kubelet's config cannot be read");
        };
        let mut arguments: Vec<_> = start.words.iter().map(|word| word.value.clone()).collect();
        // The words have passed, so a `--` can only be the last of them, where it means nothing.
        arguments.pop_if(|word| word == "--");
        let copies = Copies::of(files);
        arguments.extend(copies.flags.iter().cloned());
        arguments.extend([format!("--healthz-port={NO_PORT}"), "--v=0".into()]);
        let output = self.ask(&arguments, &copies.files).await?;
        match rejections_in(&copies.with_real_paths(output), start) {
            Some(rejections) => Ok(rejections),
            None => unknown(format!(
                "{} stopped before it judged its config, for a reason that nodetend does not know",
                self.path
            )),
        }
    }
}

fn asks_for_text(word: &str) -> bool {
    let name = word.split('=').next().unwrap_or_default();
    ["--version", "--help", "-h"].contains(&name)
}

fn rejection(mistake: &Mistake, words: &[Sourced]) -> Rejection {
    let flags = Flags::parse(words);
    let of_flag = |name: &str, why: &str| Rejection {
        what: format!("flag --{name}"),
        why: why.into(),
        file: file_of(flags.all(name).last()),
    };
    let of_line = |word: Option<&Sourced>, why: &str| Rejection {
        what: "command line".into(),
        why: why.into(),
        file: file_of(word),
    };
    match mistake {
        Mistake::UnknownFlag(name) => of_flag(name, "it has no such flag"),
        Mistake::InvalidValue(name) => of_flag(name, "its value is invalid"),
        Mistake::MissingValue(name) => of_flag(name, "it needs a value"),
        Mistake::StrayWord(stray) => of_line(
            words.iter().find(|word| word.value == *stray),
            match stray.as_str() {
                "#" => "unknown command #: a comment cannot follow a value on its line",
                _ => "unknown command: one word is neither a flag nor a flag's value",
            },
        ),
        Mistake::Other(words) => of_line(None, words),
        Mistake::Malformed => of_line(None, "it cannot parse one of the flags"),
    }
}

/// What the words give to their flags.
fn values(words: &[Sourced]) -> impl Iterator<Item = &str> {
    words.iter().filter_map(|word| match word.value.split_once('=') {
        Some((_, value)) => Some(value),
        None => Some(word.value.as_str()).filter(|word| !word.starts_with('-')),
    })
}

fn file_of(word: Option<&Sourced>) -> String {
    word.map_or("the unit's files", |word| &word.file).to_owned()
}

fn without_flag(words: &[Sourced], unwanted: &str) -> Vec<Sourced> {
    let mut kept = Vec::new();
    for (name, flag) in Flags::parse(words).0 {
        if name != unwanted {
            kept.push(Sourced {
                value: format!("--{name}={}", flag.value),
                file: flag.file,
            });
        }
    }
    kept
}

/// `None` unless the kubelet either refused something or reached the port that it was meant to refuse.
fn rejections_in(output: &str, start: &Start<'_>) -> Option<Vec<Rejection>> {
    let flags = Flags::parse(start.words);
    if let Some(why) = kubelet_output::flag_objection(output) {
        let named = flags
            .0
            .iter()
            .find(|(name, _)| why.split([' ', ':']).any(|word| word == format!("--{name}")));
        let what = named.map_or("command line".into(), |(name, _)| format!("flag --{name}"));
        let file = file_of(named.map(|(_, flag)| flag));
        return Some(vec![Rejection { what, why, file }]);
    }
    let gates = start
        .settings
        .map_or_default(|settings| refused_gates(output, settings));
    if !gates.is_empty() {
        return Some(gates);
    }
    // `kubelet.next-start` has its own finding for cgroup v1.
    let problems = kubelet_output::objections(output, &[NO_PORT, "cgroup v1"]);
    let other = || kubelet_output::refusal(output, values(start.words)).filter(|_| !output.contains(NO_PORT));
    let problems = problems.or_else(|| Some(vec![other()?]))?;
    if problems.is_empty() {
        return output.contains(NO_PORT).then(Vec::new);
    }
    let mut sources: Vec<_> = [flags.value("config"), flags.value("config-dir")]
        .into_iter()
        .flatten()
        .collect();
    if sources.is_empty() {
        sources.push("the command line");
    }
    Some(vec![Rejection {
        what: SETTINGS.into(),
        why: problems.join("; "),
        file: text::list(sources),
    }])
}

/// What a rejection of the config as a whole is about.
pub const SETTINGS: &str = "settings";

fn refused_gates(output: &str, settings: &Settings) -> Vec<Rejection> {
    let mut refused = Vec::new();
    for gate in settings.feature_gates.keys() {
        if let Some(why) = kubelet_output::refused_gate(output, gate) {
            refused.push(Rejection {
                what: format!("feature gate {gate}"),
                why: why.into(),
                file: settings.origin(&format!("featureGates.{gate}")).into(),
            });
        }
    }
    refused
}

/// Byte-for-byte copies of the config files, for a kubelet that may not read the originals.
#[derive(Default)]
struct Copies {
    files: Vec<ShownFile>,
    /// Flags that point the kubelet at the copies.
    flags: Vec<String>,
    /// The path of each copy, and that of its original.
    originals: Vec<(String, String)>,
}

impl Copies {
    fn of(config: &ConfigFiles) -> Self {
        let mut copies = Self::default();
        // A user other than root keeps their identity, and with it the right to read what they have just read.
        if !unprivileged::shows_files() {
            return copies;
        }
        if let Some(main) = &config.main {
            let path = copies.add("main/config".into(), &main.path, &main.content);
            copies.flags.push(format!("--config={path}"));
        }
        for (index, file) in config.drop_ins.iter().enumerate() {
            copies.add(format!("drop-ins/{index:06}.conf"), &file.path, &file.content);
        }
        if config.drop_ins.is_empty() {
            // An empty directory still makes the kubelet merge, which can fail by itself.
            copies.add("drop-ins/none".into(), "", b"");
        }
        if let Some(dir) = &config.drop_in_dir {
            let path = format!("{}/drop-ins", unprivileged::SHOWN_FILES);
            copies.flags.push(format!("--config-dir={path}"));
            copies.originals.push((path, dir.clone()));
        }
        copies
    }

    fn add(&mut self, name: String, original: &str, content: &[u8]) -> String {
        let path = format!("{}/{name}", unprivileged::SHOWN_FILES);
        self.originals.push((path.clone(), original.into()));
        self.files.push(ShownFile {
            name,
            content: content.to_vec(),
        });
        path
    }

    fn with_real_paths(&self, mut output: String) -> String {
        for (copy, original) in &self.originals {
            output = output.replace(copy, original);
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::next_retry;

    #[test]
    fn a_kubelet_that_was_slow_once_is_soon_asked_again_and_one_that_hangs_seldom() {
        let waits = std::iter::successors(Some(next_retry(None)), |wait| Some(next_retry(Some(*wait))));
        let seconds: Vec<_> = waits.take(7).map(|wait| wait.as_secs()).collect();
        assert_eq!(seconds, [30, 60, 120, 240, 480, 600, 600]);
    }
}

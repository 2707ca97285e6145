//! Asks containerd what it makes of its config files. `config dump` reads them, prints the result and exits.

use anyhow::Context;
use serde_json::Value;

use super::config::{self, Config, cri_sections};
use crate::host::unprivileged::{self, SHOWN_FILES, ShownFile};
use crate::host::{Root, start_faults};
use crate::model::{BadFile, NoVerdict, Observed, RuntimeSettings, RuntimeStart, unknown};
use crate::parse::flags::Flags;
use crate::text;

pub struct Question {
    program: String,
    arguments: Vec<String>,
    copies: Vec<ShownFile>,
    config: Config,
    /// The config file that changed last.
    file: String,
    /// Where the kubelet will look for the runtime, and where a flag has it listen.
    socket: String,
    address: Option<String>,
}

/// The last answer, so that containerd runs once for each version of its files.
#[derive(Default)]
pub struct Answer {
    question: String,
    verdict: Option<Verdict>,
}

type Verdict = Result<RuntimeSettings, BadFile>;

fn copy_path(index: usize) -> String {
    format!("{SHOWN_FILES}/config-{index}.toml")
}

/// Copies for a containerd that may not read the originals. The first imports all the others.
fn copies(config: &Config) -> Vec<ShownFile> {
    let mut copies = Vec::new();
    for (index, file) in config.files.iter().enumerate() {
        let mut text = file.text.clone();
        if let Some(span) = file.imports.clone() {
            let imported: Vec<_> = (1..config.files.len()).filter(|_| index == 0).map(copy_path).collect();
            text.replace_range(span, &format!("{imported:?}"));
        }
        copies.push(ShownFile {
            name: format!("config-{index}.toml"),
            content: text.into_bytes(),
        });
    }
    copies
}

impl Question {
    pub(super) fn new(root: &Root, program: &str, flags: &Flags, config: Config, socket: &str) -> Self {
        let others = flags
            .0
            .iter()
            .filter(|(name, _)| !["c", "config"].contains(&name.as_str()));
        let mut arguments: Vec<_> = others.map(|(name, flag)| format!("--{name}={}", flag.value)).collect();
        let copies = if unprivileged::shows_files() {
            copies(&config)
        } else {
            Vec::new()
        };
        let main = if copies.is_empty() {
            config.main.clone()
        } else {
            copy_path(0)
        };
        arguments.extend([format!("--config={main}"), "config".into(), "dump".into()]);
        let newest = config.inputs.iter().max_by_key(|path| root.changed_at(path));
        Self {
            program: program.into(),
            arguments,
            copies,
            file: newest.unwrap_or(&config.main).clone(),
            config,
            socket: socket.into(),
            address: flags.value("address").or(flags.value("a")).map(Into::into),
        }
    }

    pub async fn ask(&self, root: &Root, last: &mut Answer, start: &mut RuntimeStart) {
        match self.verdict(root, last).await {
            Ok(Ok(settings)) => start.config = Observed::Seen(settings),
            Ok(Err(bad)) => start.bad_files.push(bad),
            Err(why) => {
                start.config = Err(why).into();
                start.bad_files.extend(self.config.invalid.iter().cloned());
            }
        }
    }

    async fn verdict(&self, root: &Root, last: &mut Answer) -> Result<Verdict, NoVerdict> {
        let identity = unprivileged::identify(root, &self.program).map_err(anyhow::Error::from)?;
        let times: Vec<_> = self.config.inputs.iter().map(|path| root.changed_at(path)).collect();
        let all = format!(
            "{identity} {times:?} {} {:?} {:?}",
            self.socket, self.arguments, self.copies
        );
        let question = text::digest(all.as_bytes(), 32);
        if let Some(verdict) = last.verdict.as_ref().filter(|_| last.question == question) {
            return Ok(verdict.clone());
        }
        let run = unprivileged::run(root, &self.program, &self.arguments, &self.copies).await;
        let verdict = self.judge(root, &run.with_context(|| format!("running {}", self.program))?)?;
        *last = Answer {
            question,
            verdict: Some(verdict.clone()),
        };
        Ok(verdict)
    }

    /// What the output of `config dump` means for the next start.
    pub fn judge(&self, root: &Root, output: &str) -> Result<Verdict, NoVerdict> {
        if let Some(words) = output.lines().find_map(|line| line.strip_prefix("containerd: ")) {
            return self.refusal(words).map(Err);
        }
        let lines: Vec<_> = output.lines().filter(|line| !line.starts_with("time=\"")).collect();
        let Some(dump) = config::parse(&lines.join("\n"))
            .ok()
            .filter(|dump| dump["root"].is_string())
        else {
            return unknown(format!("{} did not print its config", self.program));
        };
        let problem = cri_fault(&dump)
            .or_else(|| missing_base_spec(root, &dump))
            .or_else(|| self.other_socket(root, &dump));
        let bad = problem.map(|problem| BadFile::new(&self.file, problem, "containerd"));
        Ok(match config::disables_cri(&self.file, &dump).or(bad) {
            Some(bad) => Err(bad),
            None => Ok(settings(&self.file, &dump)),
        })
    }

    fn refusal(&self, words: &str) -> Result<BadFile, NoVerdict> {
        let mut words = text::redact(words);
        for (index, file) in self.config.files.iter().enumerate() {
            words = words.replace(&copy_path(index), &file.path);
        }
        let words = text::shorten(&words, 300);
        if words.contains("permission denied") {
            return unknown(format!(
                "containerd was asked about its config without privileges, and said: {words}"
            ));
        }
        if words.starts_with("flag ") || words.starts_with("invalid value") {
            let flag = words.split(['=', '"']).next().unwrap_or_default();
            return Ok(BadFile::new(&self.program, format!("it says: {flag}"), "ExecStart").fix("# correct its unit"));
        }
        let file = self.config.invalid.first().map_or(&self.file, |bad| &bad.path);
        Ok(BadFile::new(file, format!("it says: {words}"), "containerd"))
    }

    fn other_socket(&self, root: &Root, dump: &Value) -> Option<String> {
        let in_config = [&dump["plugins"]["io.containerd.server.v1.grpc"], &dump["grpc"]];
        let address = self.address.clone().or_else(|| first_text(in_config, "/address"))?;
        // Neither socket need exist now.
        let place = |path: &str| {
            let real = start_faults::nearest_existing(root, path);
            let is_whole = root.exists(path);
            if is_whole {
                real
            } else {
                path.replace("/var/run/", "/run/")
            }
        };
        let differs = place(&address) != place(&self.socket);
        differs.then(|| {
            format!(
                "it has containerd listen on {address}, but the kubelet uses {}",
                self.socket
            )
        })
    }
}

fn first_text<'a>(sections: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Option<String> {
    let mut texts = sections
        .into_iter()
        .filter_map(|section| section.pointer(pointer)?.as_str());
    texts.find(|text| !text.is_empty()).map(Into::into)
}

/// The section of the default runtime, or the name that has none.
fn default_runtime(dump: &Value) -> Option<Result<&Value, &str>> {
    cri_sections(dump, "runtime").into_iter().find_map(|section| {
        let name = section.pointer("/containerd/default_runtime_name")?.as_str()?;
        Some(section["containerd"]["runtimes"].get(name).ok_or(name))
    })
}

/// What containerd finds only when it loads its CRI plugin. It then runs on without it.
fn cri_fault(dump: &Value) -> Option<String> {
    if let Some(Err(name)) = default_runtime(dump) {
        return Some(format!(
            "default_runtime_name is {name}, and no such runtime is configured"
        ));
    }
    let has_both = |section: &Value| {
        let registry = &section["registry"];
        // A list of paths is the default of containerd 2.2, which gives way to mirrors.
        let has_path = registry["config_path"]
            .as_str()
            .is_some_and(|path| !path.is_empty() && !path.contains(':'));
        has_path
            && registry["mirrors"]
                .as_object()
                .is_some_and(|mirrors| !mirrors.is_empty())
    };
    let conflicts = cri_sections(dump, "images").into_iter().any(has_both);
    conflicts.then(|| "registry.mirrors cannot be set together with registry.config_path".into())
}

/// The CRI plugin reads that of every runtime when it loads.
fn missing_base_spec(root: &Root, dump: &Value) -> Option<String> {
    let sections = cri_sections(dump, "runtime").into_iter();
    let runtimes = sections.filter_map(|section| section["containerd"]["runtimes"].as_object());
    let mut paths = runtimes.flat_map(|all| all.values().filter_map(|one| one["base_runtime_spec"].as_str()));
    let path = paths.find(|path| path.starts_with('/') && !root.exists(path))?;
    Some(format!("base_runtime_spec is {path}, which does not exist"))
}

fn settings(file: &str, dump: &Value) -> RuntimeSettings {
    let (images, runtime) = (cri_sections(dump, "images"), cri_sections(dump, "runtime"));
    let listed = runtime[0]["cni"]["bin_dirs"].as_array().into_iter().flatten();
    let listed = listed.filter_map(Value::as_str).map(String::from).collect();
    let runc = default_runtime(dump).and_then(Result::ok);
    let runc = runc.filter(|section| {
        section["runtime_type"]
            .as_str()
            .is_some_and(|kind| kind.contains(".runc."))
    });
    let uses_systemd = runc.map(|section| section["options"]["SystemdCgroup"] == true);
    RuntimeSettings {
        file: file.into(),
        root: first_text([dump], "/root"),
        snapshotter: first_text(images, "/snapshotter"),
        sandbox_image: first_text(images, "/pinned_images/sandbox").or_else(|| first_text(images, "/sandbox_image")),
        cni_dir: first_text(runtime, "/cni/conf_dir"),
        cni_plugin_dirs: first_text(runtime, "/cni/bin_dir").map_or(listed, |dir| vec![dir]),
        cgroup_driver: uses_systemd.map(|systemd| if systemd { "systemd" } else { "cgroupfs" }.into()),
    }
}

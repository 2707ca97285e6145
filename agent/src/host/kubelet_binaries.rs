//! The kubelet binaries of a node, and what each says to the next start.

use std::collections::HashMap;
use std::io::Read;

use super::Root;
use super::kubelet_settings::ConfigFiles;
use super::probe::{self, KubeletAnswers, Probe, Start};
use super::root::file_name;
use crate::distribution::KUBELET_PATHS;
use crate::model::{BadFile, Binary, ExecStart, Kubelet, NextStart, Observed, Sourced};
use crate::parse::unit;

/// `wraps` gives the kubelet that a script starts.
pub fn exec_starts(lines: &[Sourced], wraps: impl Fn(&str) -> Option<String>) -> Vec<ExecStart> {
    let mut described = Vec::new();
    let mut arguments_before = None;
    for line in lines {
        let command = unit::expand(line, &HashMap::new());
        let at = unit::behind_wrappers(command.iter().map(|word| word.value.as_str()));
        let arguments = unit::split_direct(&line.value).map(|(_, arguments)| arguments);
        let wraps = wraps(&command[at].value);
        described.push(ExecStart {
            file: line.file.clone(),
            program: command[at].value.clone(),
            direct: at == 0 && arguments.is_some() && wraps.is_none(),
            same_arguments: arguments_before == Some(arguments),
            wraps,
        });
        arguments_before = Some(arguments);
    }
    described
}

/// Those that the unit's files name, and those in the usual places.
pub fn find(root: &Root, exec_starts: &[ExecStart]) -> Vec<Binary> {
    let mut binaries: Vec<Binary> = Vec::new();
    for path in exec_starts.iter().map(ExecStart::kubelet).chain(KUBELET_PATHS) {
        let Ok(real) = root.resolve(path) else { continue };
        if !file_name(path).starts_with("kubelet") || !root.at(&real).is_file() {
            continue;
        }
        if !binaries.iter().any(|binary| binary.real_path() == real) {
            binaries.push(Binary {
                changed_at: root.changed_at(&real),
                paths: vec![real.clone()],
                version: Observed::Absent("it was not asked".into()),
                rejects: Observed::Absent("it was not asked".into()),
            });
        }
        for binary in &mut binaries {
            if binary.real_path() == real && !binary.paths.iter().any(|known| known == path) {
                binary.paths.push(path.into());
            }
        }
    }
    binaries
}

pub fn is_script(root: &Root, path: &str) -> bool {
    let Ok(place) = root.locate(path) else { return false };
    let mut magic = [0; 2];
    place.is_file()
        && std::fs::File::open(place)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok()
        && magic == *b"#!"
}

/// What the binaries are asked about. It may hold secrets.
pub struct Questions {
    pub arguments: Vec<Sourced>,
    pub files: Option<ConfigFiles>,
    /// Config files that our own parser refuses. The kubelet has the last word on them.
    pub invalid_files: Vec<BadFile>,
    /// A steadily running kubelet was started from this very binary, command line and config.
    pub already_running: bool,
}

impl Questions {
    pub async fn ask(&self, root: &Root, answers: &mut KubeletAnswers, kubelet: &mut Kubelet) {
        let Some(next) = kubelet.next.seen_mut() else { return };
        let alone = kubelet.binaries.len() == 1;
        for binary in &mut kubelet.binaries {
            let is_next = binary.paths.contains(&next.program);
            let proven = is_next && self.already_running;
            let named = kubelet
                .exec_starts
                .iter()
                .rfind(|line| binary.paths.iter().any(|path| path == line.kubelet()));
            let path = named.map_or(binary.real_path(), ExecStart::kubelet).to_owned();
            let mut probe = Probe {
                root,
                path: &path,
                answers,
            };
            if !(proven && alone) {
                binary.version = probe.version().await.into();
            }
            if proven {
                binary.rejects = Observed::Seen(Vec::new());
            } else if named.is_some() {
                let start = Start {
                    words: &self.arguments,
                    settings: next.settings.as_ref(),
                    files: self.files.as_ref(),
                };
                binary.rejects = probe.rejections(&start).await.into();
            }
            if is_next {
                self.settle_invalid_files(binary, next);
            }
        }
    }

    /// If the kubelet accepts the files, our parser is too strict. If both refuse them, our message has the line.
    fn settle_invalid_files(&self, binary: &mut Binary, next: &mut NextStart) {
        let Some(rejections) = binary.rejects.seen_mut() else {
            return;
        };
        if rejections.is_empty() {
            next.bad_files.retain(|bad| !self.invalid_files.contains(bad));
        } else if !self.invalid_files.is_empty() {
            rejections.retain(|rejection| rejection.what != probe::SETTINGS);
        }
    }
}

//! The names of a kubelet's flags, config fields and feature gates, by the file that gives them.

use super::flags::Flags;
use super::kubelet_config::Layers;
use crate::model::{Given, NoVerdict, Settings, unknown};

/// Settings whose values a release may refuse and that are no secret, each with its flag.
const WITH_VALUES: [(&str, &str); 9] = [
    ("cgroupDriver", "cgroup-driver"),
    ("cloudProvider", "cloud-provider"),
    ("cpuManagerPolicy", "cpu-manager-policy"),
    ("enforceNodeAllocatable", "enforce-node-allocatable"),
    ("failCgroupV1", "fail-cgroupv1"),
    ("failSwapOn", "fail-swap-on"),
    ("memoryManagerPolicy", "memory-manager-policy"),
    ("memorySwap", ""),
    ("topologyManagerPolicy", "topology-manager-policy"),
];

const MAX_NAMES: usize = 300;
const LONGEST: usize = 100;

pub fn read(flags: &Flags, layers: &Layers, settings: &Settings) -> Result<Vec<Given>, NoVerdict> {
    let mut all = Vec::new();
    for read in layers.files() {
        let given = of_file(&mut all, &read.file);
        given.layer = read.layer;
        given.lacks_api_version = read.lacks_api_version;
        let gates = read.gates.iter().filter(|(name, _)| is_name(name));
        given.gates.extend(gates.map(|(name, on)| (name.clone(), *on)));
    }
    for (name, flag) in &flags.0 {
        // `-v2` is `-v` with a value.
        let is_verbosity = name.trim_end_matches(|c: char| c.is_ascii_digit()) == "v";
        let name = if is_verbosity { "v" } else { name };
        if is_name(name) && name.bytes().all(|byte| !byte.is_ascii_uppercase()) {
            let names = &mut of_file(&mut all, &flag.file).flags;
            if !names.iter().any(|known| known == name) {
                names.push(name.into());
            }
        }
    }
    for (name, file) in layers.fields().filter(|(name, _)| is_name(name)) {
        of_file(&mut all, file).fields.push(name.into());
    }
    for (setting, flag) in WITH_VALUES {
        let (value, file) = match flags.all(flag).last().filter(|_| !flag.is_empty()) {
            Some(given) => (given.value.clone(), given.file.as_str()),
            // The config has no such field, and the kubelet ignores one of that name.
            None if setting == "cloudProvider" => continue,
            None => (layers.as_flag(setting).unwrap_or_default(), settings.origin(setting)),
        };
        let value = match (setting, settings.fail_cgroup_v1) {
            ("failCgroupV1", Some(fails)) => fails.to_string(),
            _ => value,
        };
        if is_word(&value, "-,=") {
            of_file(&mut all, file).values.insert(setting.into(), value);
        }
    }
    let names = |given: &Given| 1 + given.flags.len() + given.fields.len() + given.gates.len();
    if all.iter().map(names).sum::<usize>() > MAX_NAMES {
        return unknown(format!(
            "the kubelet has more than {MAX_NAMES} files, flags, fields and feature gates"
        ));
    }
    Ok(all)
}

fn of_file<'a>(all: &'a mut Vec<Given>, file: &str) -> &'a mut Given {
    let at = all.iter().position(|given| given.file == file).unwrap_or(all.len());
    if at == all.len() {
        all.push(Given {
            file: file.into(),
            ..Given::default()
        });
    }
    &mut all[at]
}

/// Anything else is a value in a name's place, such as the number in `--oom-score-adj -999`.
fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && is_word(text, "-")
}

fn is_word(text: &str, signs: &str) -> bool {
    (1..=LONGEST).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

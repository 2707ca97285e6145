//! The flags of a kubelet that runs inside k3s or MicroK8s's kubelite, where no command line shows them.

use serde_json::Value;

use super::root::missing;
use super::{Layout, Root, k3s};
use crate::distribution::{K3S_KUBELET_DROP_INS, Style};
use crate::model::Sourced;
use crate::parse::flags::{Flags, sourced};
use crate::parse::shell_words;

/// `Err` names a file whose flags cannot be read, so that the settings are not known.
pub fn flags(root: &Root, layout: &Layout, unit_arguments: &[Sourced]) -> Result<Flags, String> {
    if layout.distribution.style == Style::Inside("k3s") {
        return of_k3s(root, layout, unit_arguments);
    }
    match layout.distribution.flags_file {
        Some(file) => of_microk8s(root, file),
        None => Ok(Flags::default()),
    }
}

fn of_microk8s(root: &Root, file: &str) -> Result<Flags, String> {
    let text = match root.text(file) {
        Ok(text) => text,
        Err(error) if missing(&error) => String::new(),
        Err(error) => return Err(format!("cannot read {file}: {error}")),
    };
    let text = text
        .replace("${SNAP_DATA}", "/var/snap/microk8s/current")
        .replace("${SNAP_COMMON}", "/var/snap/microk8s/common");
    let words = shell_words(&text).ok_or_else(|| format!("{file} has a quote that is never closed"))?;
    Ok(Flags::parse(&sourced(words, file)))
}

fn of_k3s(root: &Root, layout: &Layout, unit_arguments: &[Sourced]) -> Result<Flags, String> {
    let drop_ins = layout.in_data_dir(K3S_KUBELET_DROP_INS);
    let has_drop_ins = root.exists(&drop_ins);
    let built_in = if has_drop_ins {
        sourced([format!("--config-dir={drop_ins}")], "k3s's defaults")
    } else {
        sourced(layout.distribution.built_in_flags.iter().copied(), "k3s's defaults")
    };
    let mut flags = Flags::parse(&built_in);
    let mut given = Vec::new();
    for (file, config) in k3s::config_files(root)? {
        for key in ["kubelet-arg", "kubelet-arg+"] {
            let values = match &config[key] {
                Value::Array(values) => values.as_slice(),
                value => std::slice::from_ref(value),
            };
            given.extend(sourced(values.iter().filter_map(Value::as_str), &file));
        }
    }
    given.extend(Flags::parse(unit_arguments).all("kubelet-arg").cloned());
    for argument in given {
        let word = format!("--{}", argument.value.trim_start_matches('-'));
        for (name, flag) in Flags::parse(&sourced([word], &argument.file)).0 {
            // k3s copies these files among its own drop-ins, and keeps the flags from the kubelet.
            if has_drop_ins && ["config", "config-dir"].contains(&name.as_str()) {
                continue;
            }
            // It passes one value for each flag.
            flags.0.retain(|(known, _)| *known != name);
            flags.0.push((name, flag));
        }
    }
    Ok(flags)
}

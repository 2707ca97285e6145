//! Renames the stray CNI configs that sort before the pod network's own.

use super::ids;
use crate::actions::{self, Goal};
use crate::facts::network::cni;
use crate::model::{CniFile, CniKind, Grade, Plan, Snapshot};

pub fn disabled_path(file: &CniFile) -> String {
    format!("{}.nodetend-disabled", file.path)
}

/// `None` unless it is certain which config is meant, and that nothing needs those before it.
pub fn plan(snapshot: &Snapshot) -> Option<Plan> {
    // CRI-O may refuse the intended config and keep the Node Ready, so nothing would show that the repair did harm.
    if snapshot.runtime.seen()?.is_crio() {
        return None;
    }
    let state = snapshot.cni.seen()?;
    let intended = cni::intended(snapshot)?;
    if cni::rivals(state).len() != 1 || state.default_network.is_some() {
        return None;
    }
    // All that come before it go in one plan, or the next of them would take over.
    let strays: Vec<_> = state
        .files
        .iter()
        .take_while(|file| file.path != intended.path)
        .collect();
    if !strays.contains(&state.active_file()?) || !strays.iter().all(|file| is_stray(snapshot, file)) {
        return None;
    }
    let mut steps = Vec::new();
    for file in strays {
        steps.push(
            actions::Rename {
                from: file.path.clone(),
                to: disabled_path(file),
            }
            .into(),
        );
    }
    steps.push(actions::Verify(Goal::Pass(vec![ids::CNI_CONFIG.into()])).into());
    Some(actions::plan(
        &snapshot.node_name,
        &[ids::CNI_CONFIG],
        Grade::Safe,
        steps,
    ))
}

fn is_stray(snapshot: &Snapshot, file: &CniFile) -> bool {
    match &file.config {
        // Podman reads its own network from the same directory.
        Ok(config) => config.kind == CniKind::Sample && config.name != "podman",
        Err(_) => !snapshot.unsettled(file.modified_at) && !runtime_uses_unread_config(snapshot),
    }
}

/// Whether the runtime has loaded a network that is in none of the files that could be parsed.
fn runtime_uses_unread_config(snapshot: &Snapshot) -> bool {
    let Some(runtime) = snapshot.runtime.seen() else {
        return true;
    };
    let Some(loaded) = &runtime.cni_network else {
        return false;
    };
    let mut files = snapshot.cni.seen().into_iter().flat_map(|cni| &cni.files);
    !files.any(|file| file.config.as_ref().is_ok_and(|config| config.name == *loaded))
}

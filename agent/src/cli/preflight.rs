//! The command `preflight`. Each function returns whether all is well.

use std::path::Path;

use anyhow::ensure;

use super::arguments::{Common, Format, Launching};
use super::cluster::{connect, launch};
use super::snapshot_file;
use crate::config_file::ConfigFile;
use crate::policy;
use crate::preflight::{Outlook, Preflight, Target, render};
use crate::workstation::console::{print, print_json, suggest};
use crate::workstation::fleet::Selection;
use crate::workstation::{self};

pub fn of_snapshot(common: Common, path: &Path, to: Option<Target>, format: Format) -> anyhow::Result<bool> {
    let mut snapshot = snapshot_file::read(path)?;
    if common.config.is_some() {
        let (_, config) = ConfigFile::open(common.config)?;
        snapshot.config = config.into();
    }
    let mut preflight = Preflight::new(to, snapshot.api_version.seen().map_or("", String::as_str));
    preflight.add(&snapshot.node_name, &Outlook::of(&snapshot, &policy::assess(&snapshot)));
    show(&preflight, format)?;
    is_well(&preflight)
}

pub async fn of_cluster(
    common: Common,
    labels: Option<String>,
    to: Option<Target>,
    launching: Launching,
    format: Format,
) -> anyhow::Result<bool> {
    let launch = launch(&common, launching)?;
    let session = connect(&common).await?;
    let selection = Selection {
        labels,
        ..Selection::default()
    };
    let target = to.as_ref().map(ToString::to_string);
    let (preflight, agentless) = workstation::preflight::judge(&session, &selection, to, launch.as_ref()).await?;
    show(&preflight, format)?;
    let typed = &session.typed;
    let next = match (preflight.first_failing_node(), &launch) {
        (Some(node), Some(launch)) if agentless.iter().any(|name| name == node) => {
            launch.command(typed, &["node", node])
        }
        (Some(node), _) => typed.command(&["node", node]),
        (None, None) if !agentless.is_empty() => {
            let mut words = vec!["preflight", "--launch", "--image", "IMAGE"];
            words.extend(target.iter().flat_map(|version| ["--to", version]));
            words.extend(selection.labels.iter().flat_map(|labels| ["-l", labels]));
            typed.command(&words)
        }
        (None, Some(launch)) => launch.command(typed, &["fleet"]),
        (None, None) => typed.command(&["fleet"]),
    };
    if format == Format::Text {
        suggest("Next", &next)?;
    }
    is_well(&preflight)
}

fn show(preflight: &Preflight, format: Format) -> anyhow::Result<()> {
    match format {
        Format::Json => print_json(preflight),
        Format::Text => print(render(preflight)),
    }
}

fn is_well(preflight: &Preflight) -> anyhow::Result<bool> {
    if preflight.has_problems() {
        return Ok(false);
    }
    ensure!(preflight.saw_everything(), "not everything could be judged");
    Ok(true)
}

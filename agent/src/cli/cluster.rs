//! The commands that work on a cluster from a workstation. Each returns whether all is well.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};

use super::arguments::{Asking, Common, Format, Installing, Launching, Silencing, USUAL_NAMESPACE};
use super::output::{is_well, print_history, print_timeline};
use super::values;
use crate::cluster::{Api, Credentials};
use crate::config::Scope;
use crate::text::{self, clean};
use crate::workstation::approve::Consent;
use crate::workstation::console::{print, print_json, suggest};
use crate::workstation::fleet::{self, Selection};
use crate::workstation::install::Setup;
use crate::workstation::launch::Launch;
use crate::workstation::silence::{Extent, Wish};
use crate::workstation::{self, Invocation, Session, node, past};
use crate::{checks, config_file};

pub async fn connect(common: &Common) -> anyhow::Result<Session> {
    let mut typed = Invocation::default();
    if super::is_plugin() {
        typed.program = "kubectl nodetend";
    }
    let kubeconfig = common
        .kubeconfig
        .as_ref()
        .map(|path| path.to_string_lossy().into_owned());
    let namespace = Some(common.namespace.clone()).filter(|name| name != USUAL_NAMESPACE);
    for (flag, value) in [
        ("--kubeconfig", kubeconfig),
        ("--context", common.context.clone()),
        ("--namespace", namespace),
    ] {
        typed
            .flags
            .extend(value.into_iter().flat_map(|value| [flag.to_owned(), value]));
    }
    let credentials = Credentials::User {
        path: common.kubeconfig.clone(),
        context: common.context.clone(),
    };
    Session::open(Arc::new(Api::new(credentials)), &common.namespace, typed).await
}

/// The text of `--config`, once it is known to be valid.
fn config_text(common: &Common) -> anyhow::Result<Option<String>> {
    let Some(path) = &common.config else { return Ok(None) };
    let name = clean(&path.to_string_lossy());
    let content = File::open(path)
        .and_then(config_file::content)
        .with_context(|| format!("cannot read {name}"))?;
    checks::parse_config(&content)
        .and_then(|config| checks::lint_config(&config))
        .map_err(|mistake| anyhow!("config {name}: {mistake}"))?;
    Ok(Some(text::decode(&content)))
}

pub fn launch(common: &Common, launching: Launching) -> anyhow::Result<Option<Launch>> {
    let Some(image) = launching.image else { return Ok(None) };
    Ok(Some(Launch {
        image,
        pull_secrets: launching.image_pull_secret,
        namespace: launching.launch_namespace,
        config: config_text(common)?.unwrap_or_default(),
        parallel: launching.parallel.into(),
        timeout: launching.timeout,
    }))
}

impl From<Asking> for Consent {
    fn from(asking: Asking) -> Self {
        match asking {
            Asking { dry_run: true, .. } => Self::DryRun,
            Asking { yes: true, .. } => Self::Given,
            Asking { .. } => Self::Ask,
        }
    }
}

pub async fn fleet(common: Common, selection: Selection, launching: Launching, format: Format) -> anyhow::Result<bool> {
    let launch = launch(&common, launching)?;
    let session = connect(&common).await?;
    let report = fleet::diagnose(&session, &selection, launch.as_ref()).await?;
    if format == Format::Json {
        print_json(&report)?;
    } else {
        print(fleet::render(&report, &session.typed))?;
        suggest("Next", &fleet::next_step(&report, &session.typed, launch.as_ref()))?;
    }
    if report.has_problems() {
        return Ok(false);
    }
    let is_unreached = report.problems.iter().any(|problem| problem.cause == "fleet.unreached");
    ensure!(!is_unreached, "not every node could be reached");
    ensure!(
        report.has_checked_node(),
        "no node was checked, since no agent reports a check result; see `install` and --launch"
    );
    Ok(true)
}

pub async fn node(
    common: Common,
    name: &str,
    only: &[Scope],
    launching: Launching,
    format: Format,
) -> anyhow::Result<bool> {
    let launch = launch(&common, launching)?;
    let session = connect(&common).await?;
    let (mut seen, was_launched) = node::see(&session, name, launch.as_ref()).await?;
    seen.full.report.narrow_to(only);
    if format == Format::Json {
        print_json(&node::json(&seen))?;
    } else {
        print(node::render(&seen, &session.typed))?;
        match launch.filter(|_| was_launched) {
            Some(launch) => suggest(
                "To watch and repair",
                &session.typed.command(&["install", "--image", &launch.image]),
            )?,
            None => suggest("Next", &node::next_step(&seen, &session.typed))?,
        }
    }
    match &seen.outdated {
        Some(why) if !seen.full.report.has_problems() => bail!("the state of {name} is not known: {why}"),
        _ => is_well(&seen.full, only),
    }
}

pub async fn history(common: Common, name: &str, format: Format) -> anyhow::Result<bool> {
    let session = connect(&common).await?;
    let runs = past::history(&session, name).await?;
    print_history(&runs, format)?;
    if format == Format::Text {
        match runs.last().filter(|run| run.outcome == "repaired" && run.has_undo) {
            Some(run) => suggest(
                "To take the last one back",
                &session.typed.command(&["undo", &run.plan, "--node", name]),
            )?,
            None => suggest("Next", &session.typed.command(&["timeline", "--node", name]))?,
        }
    }
    Ok(true)
}

pub async fn timeline(common: Common, name: &str, since: Option<Duration>, format: Format) -> anyhow::Result<bool> {
    let session = connect(&common).await?;
    print_timeline(past::timeline(&session, name).await?, since, format)?;
    if format == Format::Text {
        suggest("Next", &session.typed.command(&["node", name]))?;
    }
    Ok(true)
}

pub async fn snapshot(common: Common, name: &str) -> anyhow::Result<bool> {
    print_json(&past::snapshot(&connect(&common).await?, name).await?)?;
    Ok(true)
}

pub async fn undo(common: Common, name: &str, plan: &str, without_drain: bool, dry_run: bool) -> anyhow::Result<bool> {
    let plan = values::plan(plan).map_err(anyhow::Error::msg)?;
    past::undo(&connect(&common).await?, name, &plan, without_drain, dry_run).await
}

pub async fn silence(common: Common, silencing: Silencing) -> anyhow::Result<bool> {
    let session = connect(&common).await?;
    let Silencing { name, check, .. } = &silencing;
    let Some((length, reason)) = silencing.length.zip(silencing.reason.as_deref()) else {
        workstation::silence::clear(&session, name, check).await?;
        return Ok(true);
    };
    let extent = match &silencing.subject {
        Some(subject) => Extent::Subject(subject),
        None if silencing.whole_check => Extent::WholeCheck,
        None => Extent::Present,
    };
    workstation::silence::set(&session, name, check, &Wish { length, reason, extent }).await?;
    Ok(true)
}

pub async fn install(common: Common, installing: Installing) -> anyhow::Result<bool> {
    let setup = Setup {
        image: installing.image,
        pull_secrets: installing.image_pull_secret,
        config: config_text(&common)?,
        with: installing.with,
        without: installing.without,
        wait: installing.wait,
        force: installing.force,
        dry_run: installing.dry_run,
        allows_programs: common.allow_programs,
    };
    workstation::install::install(&connect(&common).await?, &setup).await
}

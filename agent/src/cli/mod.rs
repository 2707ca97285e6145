//! The commands.

mod arguments;
mod cluster;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only a node runs monitors"))]
mod monitor_flags;
#[cfg(target_os = "linux")]
mod monitor_setup;
#[cfg(target_os = "linux")]
mod node;
mod output;
mod portable;
mod preflight;
mod snapshot_file;
mod validate;
mod values;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use arguments::{Arguments, Command, Common, Place};
use clap::{CommandFactory, Parser};

use crate::cluster::{Api, Credentials};
use crate::text;
use crate::workstation::approve::approve;
use crate::workstation::fleet::Selection;
use crate::workstation::install::{clean_nodes, uninstall};
use crate::workstation::resume::resume;

pub fn main() -> ExitCode {
    let Arguments { command, common } = Arguments::parse_from(as_invoked());
    match run(command, common) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            let _closed = writeln!(std::io::stderr(), "nodetend: {}", text::error_chain(error.as_ref()));
            ExitCode::from(2)
        }
    }
}

fn is_plugin() -> bool {
    let program = std::env::args_os().next();
    program.is_some_and(|name| Path::new(&name).ends_with("kubectl-nodetend"))
}

/// As the kubectl plugin `kubectl-nodetend`, the command defaults to `fleet`.
fn as_invoked() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let named = |word: &OsString| {
        ["help", "--help", "-h", "--version", "-V"]
            .iter()
            .any(|own| word == own)
            || Arguments::command().find_subcommand(word).is_some()
    };
    if !is_plugin() || words.get(1).is_some_and(named) {
        return words;
    }
    // A first word that is no flag is a mistyped command, and common options may stand before a command.
    let has_only_flags = words.get(1).is_none_or(|word| word.to_string_lossy().starts_with('-'));
    let mut with_fleet = words.clone();
    with_fleet.insert(1, "fleet".into());
    if has_only_flags && (!words.iter().any(named) || Arguments::try_parse_from(&with_fleet).is_ok()) {
        words = with_fleet;
    }
    words
}

/// Returns whether all is well.
fn run(command: Command, common: Common) -> anyhow::Result<bool> {
    // These replace the process, so they start no runtime.
    #[cfg(target_os = "linux")]
    if let Command::ListRules { command } = &command {
        match crate::host::firewall::become_tool(&common.host_root, command)? {}
    }
    #[cfg(target_os = "linux")]
    if let Command::AskKubelet { groups, command } = &command {
        match crate::host::unprivileged::become_kubelet(&common.host_root, groups, command)? {}
    }
    #[cfg(target_os = "linux")]
    if let Command::RunProgram { cgroup, command } = &command {
        match crate::change::launcher::become_program(&common.host_root, cgroup.as_deref(), command)? {}
    }
    #[cfg(target_os = "linux")]
    crate::host::own_process::keep_one_small_heap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("starting")?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, Box::pin(dispatch(command, common)));
    // A read may be stuck on a dead mount, and must not keep the process alive.
    runtime.shutdown_background();
    result
}

async fn dispatch(command: Command, common: Common) -> anyhow::Result<bool> {
    match command {
        Command::Fleet {
            output,
            only,
            selector,
            launching,
        } => {
            let selection = Selection {
                labels: selector.selector,
                only: only.only,
            };
            Box::pin(cluster::fleet(common, selection, launching, output.output)).await
        }
        Command::Node {
            name,
            output,
            only,
            launching,
        } => Box::pin(cluster::node(common, &name, &only.only, launching, output.output)).await,
        Command::Approve {
            name,
            plan,
            accept_downtime,
            asking,
        } => {
            Box::pin(approve(
                &cluster::connect(&common).await?,
                &name,
                &plan,
                asking.into(),
                accept_downtime,
            ))
            .await
        }
        Command::Undo {
            plan,
            place: Place { node: Some(name) },
            without_drain,
            dry_run,
        } => Box::pin(cluster::undo(common, &name, &plan, without_drain, dry_run)).await,
        Command::History {
            output,
            place: Place { node: Some(name) },
        } => Box::pin(cluster::history(common, &name, output.output)).await,
        Command::Timeline {
            output,
            place: Place { node: Some(name) },
            since,
        } => Box::pin(cluster::timeline(common, &name, since, output.output)).await,
        Command::Snapshot {
            place: Place { node: Some(name) },
            ..
        } => Box::pin(cluster::snapshot(common, &name)).await,
        Command::Silence(silencing) => Box::pin(cluster::silence(common, silencing)).await,
        Command::Resume { check, dry_run } => {
            Box::pin(resume(&cluster::connect(&common).await?, &check, dry_run)).await
        }
        Command::Preflight {
            output,
            to,
            from: Some(path),
            ..
        } => preflight::of_snapshot(common, &path, to, output.output),
        Command::Preflight {
            output,
            to,
            selector,
            launching,
            ..
        } => {
            Box::pin(preflight::of_cluster(
                common,
                selector.selector,
                to,
                launching,
                output.output,
            ))
            .await
        }
        Command::Install(installing) => Box::pin(cluster::install(common, installing)).await,
        Command::Uninstall(asking) => Box::pin(uninstall(&cluster::connect(&common).await?, asking.into())).await,
        Command::CleanNodes => Box::pin(clean_nodes(&Api::new(Credentials::Pod), &common.namespace)).await,
        Command::Check {
            output,
            only,
            from: Some(path),
            ..
        } => portable::check_snapshot(common, &path, &only.only, output.output),
        Command::Explain { id } => portable::explain(common, id.as_ref()),
        Command::Validate { file, log } => validate::validate(&file, log.as_deref()),
        Command::Completions { shell } => portable::completions(shell),
        Command::Man => portable::man(),
        command => on_this_machine(command, common).await,
    }
}

#[cfg(target_os = "linux")]
async fn on_this_machine(command: Command, common: Common) -> anyhow::Result<bool> {
    match command {
        Command::Check {
            output, only, usage, ..
        } => node::check(common, usage, &only.only, output.output).await,
        Command::Run {
            listen,
            dry_run,
            log_format,
            monitors,
        } => Box::pin(node::run(common, listen, dry_run, log_format, *monitors)).await,
        Command::Snapshot { usage, .. } => node::snapshot(common, usage).await,
        Command::History { output, .. } => node::history(&common, output.output).await,
        Command::Timeline { output, since, .. } => node::timeline(&common, since, output.output).await,
        Command::Undo {
            plan,
            without_drain,
            dry_run,
            ..
        } => node::undo(common, &plan, without_drain, dry_run).await,
        Command::RollbackWatchdog { pre_start } => Box::pin(node::run_watchdog(&common, pre_start)).await,
        Command::Look { config_text } => node::look(common, &config_text).await,
        _ => anyhow::bail!("this command is not one for a node"),
    }
}

#[cfg(not(target_os = "linux"))]
fn on_this_machine(_: Command, _: Common) -> std::future::Ready<anyhow::Result<bool>> {
    let advice = "from here, use `nodetend node NAME`, or name the node with --node";
    std::future::ready(Err(anyhow::anyhow!("this machine is not a Linux node; {advice}")))
}

//! The commands that need no node, and so work on any operating system. Each returns whether all is well.

use std::path::Path;

use anyhow::ensure;
use clap::CommandFactory;

use super::arguments::{Arguments, Common, Format};
use super::output::print_report;
use super::snapshot_file;
use crate::checks::Registry;
use crate::config::{CustomCheck, Scope, area_of};
use crate::config_file::ConfigFile;
use crate::workstation::console::print;
use crate::{policy, report};

pub fn check_snapshot(common: Common, path: &Path, only: &[Scope], format: Format) -> anyhow::Result<bool> {
    let mut snapshot = snapshot_file::read(path)?;
    if common.config.is_some() {
        let (_, config) = ConfigFile::open(common.config)?;
        snapshot.config = config.into();
    }
    print_report(policy::assess(&snapshot), &snapshot, only, format)
}

pub fn explain(common: Common, scope: Option<&Scope>) -> anyhow::Result<bool> {
    // Only custom checks need the config, and a broken one must not hide the other explanations.
    let is_custom = scope.is_some_and(|scope| area_of(scope) == CustomCheck::AREA);
    let registry = match ConfigFile::open(common.config) {
        Ok((_, config)) => Registry::new(&config),
        Err(error) if is_custom => return Err(error),
        Err(_) => Registry::built_in(),
    };
    if let Some(scope) = scope {
        let advice = "custom checks come from a config; name the one that has it with --config";
        ensure!(
            registry.scope(scope).is_ok(),
            "there is no `{}` here: {advice}",
            **scope
        );
    }
    print(report::explain::render(&registry, scope))?;
    Ok(true)
}

pub fn completions(shell: clap_complete::Shell) -> anyhow::Result<bool> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "nodetend", &mut script);
    print(script)?;
    Ok(true)
}

/// One page, with a section for the options of each command.
pub fn man() -> anyhow::Result<bool> {
    let mut page = Vec::new();
    clap_mangen::Man::new(Arguments::command()).render(&mut page)?;
    for command in Arguments::command().get_subcommands() {
        if command.is_hide_set() || command.get_arguments().next().is_none() {
            continue;
        }
        let mut options = Vec::new();
        clap_mangen::Man::new(command.clone()).render_options_section(&mut options)?;
        let heading = format!(".SH \"OPTIONS OF {}\"", command.get_name().to_uppercase());
        page.extend(String::from_utf8(options)?.replace(".SH OPTIONS", &heading).bytes());
    }
    print(page)?;
    Ok(true)
}

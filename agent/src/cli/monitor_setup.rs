//! Turns node-problem-detector's flags into what the agent runs.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use tokio::net::TcpListener;

use super::monitor_flags::MonitorFlags;
use crate::agent::monitors::Setup;
use crate::config_file;
use crate::model::monitor::{Input, Monitor, Task};
use crate::parse::monitor;
use crate::sources::custom::Liberty;
use crate::text::clean;

pub async fn setup(flags: MonitorFlags, liberty: Liberty) -> anyhow::Result<Setup> {
    let mut notes = flags.others.notes.clone();
    let mut monitors = Vec::new();
    for (path, is_plugin) in flags.files() {
        let name = clean(&path.to_string_lossy());
        let monitor = load(&path, is_plugin).with_context(|| format!("monitor {name}"))?;
        ensure!(!monitors.contains(&monitor), "monitor {name} is given twice");
        notes.extend(monitor.notes.iter().map(|note| format!("{name}: {note}")));
        if let Some(refusal) = liberty.refusal
            && let Input::Plugins(plugins) = &monitor.input
            && plugins
                .each
                .iter()
                .any(|plugin| matches!(plugin.task, Task::Program(_)))
        {
            notes.push(format!("{name}: its programs do not run; {refusal}"));
        }
        monitors.push(monitor);
    }
    Ok(Setup {
        monitors,
        notes,
        liberty,
        writes_events: flags.others.writes_events,
        writes_conditions: flags.others.writes_conditions,
        heartbeat: flags.k8s_exporter_heartbeat_period,
        status_port: bind(flags.address, flags.port, 20256).await?,
        metrics_port: bind(flags.prometheus_address, flags.prometheus_port, 20257).await?,
    })
}

fn load(path: &Path, is_plugin: bool) -> anyhow::Result<Monitor> {
    let monitor = monitor::parse(&File::open(path).and_then(config_file::content)?).map_err(|why| anyhow!(why))?;
    let right_flag = if is_plugin {
        "system-log-monitor"
    } else {
        "custom-plugin-monitor"
    };
    ensure!(
        matches!(monitor.input, Input::Plugins(_)) == is_plugin,
        "it belongs to --config.{right_flag}"
    );
    Ok(monitor)
}

/// No port is opened unless one of its flags asks for it.
async fn bind(address: Option<String>, port: Option<u16>, usual_port: u16) -> anyhow::Result<Option<TcpListener>> {
    let Some(port @ 1..) = port.or(address.as_ref().map(|_| usual_port)) else {
        return Ok(None);
    };
    let host = match address.as_deref().map(|address| address.trim_matches(['[', ']'])) {
        None | Some("localhost") => "127.0.0.1",
        Some("") => "0.0.0.0",
        Some(host) => host,
    };
    let listener = TcpListener::bind((host, port)).await;
    listener
        .map(Some)
        .with_context(|| format!("cannot listen on {host}:{port}"))
}

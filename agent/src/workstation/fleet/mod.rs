//! `nodetend fleet`: the whole cluster, with or without agents.

mod claims;
mod fleet_report;
mod nodes;
mod pending;
mod render;
mod repairs;
mod selection;
mod traffic;
mod twins;
mod versions;

pub use fleet_report::{Affected, FleetReport, NodeReport, Problem, Recent, Running, SilencedFinding, Waiting};
pub use render::{next_step, render};
pub use selection::Selection;

use super::Session;
use super::agents::Agents;
use super::launch::{self, Launch, Looks};
use crate::model::{REPORT_SCHEMA, Version};
use crate::{clock, sort};

/// With `launch`, pods look at the nodes that have no current report.
pub async fn diagnose(
    session: &Session,
    selection: &Selection,
    launch: Option<&Launch>,
) -> anyhow::Result<FleetReport> {
    let api = &*session.api;
    let server = Version::parse(&session.api_version);
    let mut report = FleetReport {
        schema: REPORT_SCHEMA,
        api_version: session.api_version.clone(),
        ..FleetReport::default()
    };
    let listed = Agents::list(api, None).await;
    let agents = report.optional("the agents' pods", listed).unwrap_or_default();
    let looks = match launch {
        Some(launch) => launch::look(session, launch, nodes::without_report(api, selection, &agents).await?).await?,
        None => Looks::new(),
    };
    let now = clock::now();
    let nodes = nodes::survey(api, &mut report, selection, &agents, looks, now).await?;
    versions::kubelets(&mut report, &nodes.versions, server);
    pending::explain(api, &mut report, &nodes, now).await;
    // These belong to no node.
    if selection.labels.is_none() {
        versions::kubectl(&mut report, server).await;
        claims::trace(api, &mut report, server, now).await;
    }
    let namespace = agents.elsewhere_than(&session.namespace).unwrap_or(&session.namespace);
    repairs::list(api, &mut report, &nodes, namespace, now).await;
    anyhow::ensure!(
        report.not_checked.len() < 5 || report.nodes > 0,
        "these credentials can read nothing that is needed: {}",
        report.not_checked.join("; ")
    );
    selection.narrow(&mut report);
    report.drop_silenced();
    sort::by_key(&mut report.problems, |problem| {
        std::cmp::Reverse((problem.severity, problem.affected.len()))
    });
    sort::by_key(&mut report.reports, |node| std::cmp::Reverse(node.age_seconds));
    sort::by_key(&mut report.recent, |recent| {
        std::cmp::Reverse(recent.progress.finished_at)
    });
    Ok(report)
}

//! The repairs that are running, unfinished or halted, as the agents' Leases show them.

use std::collections::HashSet;

use jiff::Timestamp;

use super::nodes::Survey;
use super::{FleetReport, Running, Waiting};
use crate::cluster::{Api, leases};
use crate::model::{Finding, FleetLease, LeaseState, Severity, age, halt_lease};
use crate::policy::{Fleet, Silent};
use crate::text::{duration, list as and_more, shell};

pub async fn list(api: &Api, report: &mut FleetReport, nodes: &Survey, namespace: &str, now: Timestamp) {
    let listed = leases::list(api, namespace).await;
    let Some(fleet) = report.optional("running and halted repairs", listed) else {
        return;
    };
    let silent = fleet.silent(now, &HashSet::new());
    let is_silent = |node: &str| silent.iter().any(|repair| repair.lease.holder == node);
    let written_halts = fleet.leases.iter().filter_map(FleetLease::halts).map(String::from);
    report.halted = written_halts
        .chain(silent.iter().flat_map(|repair| repair.work.checks.clone()))
        .collect();
    for waiting in &mut report.waiting {
        refresh_commands(waiting, &fleet, &silent);
    }
    for repair in &silent {
        unfinished(report, &fleet, repair, nodes, now);
    }
    for lease in &fleet.leases {
        // A silent node's finding has the command that lifts its halts as well.
        if let (Some(check), LeaseState::Halt { node }) = (lease.halts(), &lease.state)
            && !is_silent(node)
        {
            let finding = Finding::new(Severity::Warning, node, &lease.note).fix(fleet.resume_command(node, None));
            report.add(
                "fleet.halted",
                &format!("{check} repairs are halted on all nodes"),
                finding,
            );
        }
    }
    let is_selected = |node: &String| nodes.selected.as_ref().is_none_or(|names| names.contains(node));
    for (lease, work) in fleet
        .running()
        .filter(|(lease, _)| !is_silent(&lease.holder) && is_selected(&lease.holder))
    {
        let progress = nodes
            .progress
            .get(&lease.holder)
            .filter(|progress| progress.plan == work.plan);
        report.running.push(Running {
            node: lease.holder.clone(),
            repair: lease.note.clone(),
            step: progress.map(|progress| progress.step.clone().unwrap_or_else(|| progress.outcome.clone())),
            elapsed_seconds: progress.map(|progress| age(now, progress.started_at).as_secs()),
        });
    }
}

/// An agent's report can be minutes old. A command from it could miss a halt, or delete the slot of a node that is back.
fn refresh_commands(waiting: &mut Waiting, fleet: &Fleet, silent: &[Silent]) {
    let commands = &mut waiting.repair.allow;
    let Some(stale) = commands.iter().position(|command| command.contains(" delete lease ")) else {
        return;
    };
    commands.remove(stale);
    if let Some(repair) = silent.iter().find(|repair| repair.concerns(&waiting.check)) {
        commands.push(fleet.resume_command(&repair.lease.holder, Some(repair)));
    } else if let Some(halt) = fleet.lease(&halt_lease(&waiting.check))
        && let LeaseState::Halt { node } = &halt.state
    {
        commands.push(fleet.resume_command(node, None));
    }
}

fn unfinished(report: &mut FleetReport, fleet: &Fleet, repair: &Silent, nodes: &Survey, now: Timestamp) {
    let node = &repair.lease.holder;
    let silence = duration(age(now, repair.lease.renewed_at));
    let mut detail = format!("{}, {silence} ago, and that repair is unfinished", repair.words());
    let mut fix = vec![
        format!("# `nodetend history --node {node}` shows how far it got; an agent that comes back finishes it"),
        "# once you know that the repair is not to blame, or have dealt with it:".into(),
        fleet.resume_command(node, Some(repair)),
    ];
    if nodes.cordoned_by_us.contains(node) {
        detail.push_str("; nodetend's cordon is still on the Node");
        fix.push(format!("kubectl uncordon {}  # only if the node is well", shell(node)));
    }
    let title = match repair.work.checks.as_slice() {
        [] => "All repairs are halted on all nodes".to_owned(),
        checks => format!("{} repairs are halted on all nodes", and_more(checks)),
    };
    let title = format!("{title}, since {node} fell silent");
    report.add(
        "fleet.halted",
        &title,
        Finding::new(Severity::Critical, node, detail).fixes(fix),
    );
    report.stop_counting(node);
}

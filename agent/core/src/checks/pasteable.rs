//! Makes the built-in checks' `fix` lines safe to paste as one block.
//!
//! A comment on a line of its own is a manual step, unless it starts with `# note:`. A shell skips it, so no disruptive
//! command may run after it.

use crate::actions::Drain;
use crate::model::config::CustomCheck;
use crate::model::{CommandLocation, Report, Snapshot, find_eviction_blockers, split_command_chain};
use crate::text::{clean, shell};

const NOTE_PREFIX: &str = "# note:";
const DRAIN: &str = "kubectl drain ";
const DISRUPTIVE_COMMANDS: [&str; 8] = [
    DRAIN,
    "kubectl uncordon ",
    " delete pod ",
    "systemctl restart ",
    "systemctl start ",
    "systemctl stop ",
    "crictl stopp ",
    " tasks kill ",
];

pub fn make_pasteable(snapshot: &Snapshot, report: &mut Report) {
    for check in report
        .checks
        .iter_mut()
        .filter(|check| check.area() != CustomCheck::AREA)
    {
        // Disk advice is a list of alternatives, none of which depends on an earlier line.
        let is_sequence = check.area() != "disk";
        for finding in &mut check.findings {
            let lines = finding.fix.iter().flat_map(|line| split_by_location(line));
            finding.fix = lines
                .map(|line| replace_missing_tool(snapshot, line).unwrap_or_else(|| line.into()))
                .collect();
            warn_before_drain(snapshot, &mut finding.fix);
            if is_sequence {
                disable_after_manual_step(&mut finding.fix);
            }
        }
    }
}

/// `kubectl drain` has none of a repair's guards. A pod that must not be evicted makes it depend on a manual step.
fn warn_before_drain(snapshot: &Snapshot, lines: &mut Vec<String>) {
    let Some(index) = lines.iter().position(|line| line.starts_with(DRAIN)) else {
        return;
    };
    let pods = Drain::targets(snapshot.known_pods());
    if let Some(blockers) = find_eviction_blockers(pods.iter().copied()) {
        lines.insert(index, clean(&format!("# {blockers}. Once it is gone:")));
    } else if !pods.is_empty() {
        let warning = "`kubectl drain` also evicts pods that can run nowhere else; check that each has a destination";
        lines.insert(index, format!("{NOTE_PREFIX} {warning}"));
    }
}

/// A chain whose commands need different machines becomes one line for each.
fn split_by_location(line: &str) -> Vec<&str> {
    let commands = split_command_chain(line);
    let location = CommandLocation::of(line);
    if commands.iter().all(|command| CommandLocation::of(command) == location) {
        return vec![line];
    }
    commands
}

/// `None` if the node has the tool that `line` needs, or the snapshot does not list the tools.
fn replace_missing_tool(snapshot: &Snapshot, line: &str) -> Option<String> {
    let tools = snapshot.host.seen()?.tools.as_ref()?;
    let is_installed = |name: &str| tools.iter().any(|tool| tool == name);
    if line.starts_with("nodetend check ") && !is_installed("nodetend") {
        let mut pods = snapshot.known_pods().iter();
        let agent = pods.find(|pod| pod.daemon() && !pod.terminating && pod.containers == ["nodetend"])?;
        let (namespace, name) = (shell(&agent.id.namespace), shell(&agent.id.name));
        return Some(format!("kubectl -n {namespace} exec {name} -- /{line}"));
    }
    let arguments = line.strip_prefix("crictl ").filter(|_| !is_installed("crictl"))?;
    let has_ctr = is_installed("ctr") && snapshot.runtime.seen().is_some_and(|runtime| !runtime.is_crio());
    Some(match arguments.strip_prefix("stopp ") {
        Some(sandbox) if has_ctr => format!("ctr -n k8s.io tasks kill -s KILL {sandbox}"),
        Some(sandbox) => format!("# with the runtime's own client, stop the sandbox {sandbox}"),
        None if arguments.starts_with("rmi ") => "# with the runtime's own client, remove the unused images".into(),
        None => format!("# with a CRI client: {arguments}"),
    })
}

/// Comments out the first disruptive command after a manual step, all that follows it, and the drain that prepares it.
fn disable_after_manual_step(lines: &mut [String]) {
    let is_manual_step = |line: &String| line.starts_with('#') && !line.starts_with(NOTE_PREFIX);
    let Some(step_index) = lines.iter().position(is_manual_step) else {
        return;
    };
    let is_disruptive = |line: &String| DISRUPTIVE_COMMANDS.iter().any(|command| line.contains(command));
    let Some(offset) = lines[step_index..].iter().position(is_disruptive) else {
        return;
    };
    let drain_index = lines[..step_index].iter().position(|line| line.starts_with(DRAIN));
    for line in &mut lines[drain_index.unwrap_or(step_index + offset)..] {
        if !line.starts_with('#') {
            line.insert_str(0, "# ");
        }
    }
}

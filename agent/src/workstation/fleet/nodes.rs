//! What the agents have left on their Nodes, and which have left nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;

use super::traffic::{self, Probes};
use super::twins::Twins;
use super::{FleetReport, NodeReport, Recent, Selection, SilencedFinding, Waiting};
use crate::checks::Registry;
use crate::clock;
use crate::cluster::Api;
use crate::cluster::objects::{ConditionObject, NodeObject};
use crate::config::{CustomCheck, area_of};
use crate::model::{DISK_PRESSURE_TAINT, Finding, Node, Progress, Severity, age, keys};
use crate::report::full::FullReport;
use crate::report::publish::conditions;
use crate::report::publish::{Line, Summary};
use crate::text::{clean, count, duration, redact, shorten};
use crate::workstation::agents::is_linux;
use crate::workstation::agents::is_own_command;
use crate::workstation::agents::{Agents, last_heard};
use crate::workstation::launch::Looks;
use crate::workstation::paging::each;

/// A new Node has this long to get its agent.
const JOINING: Duration = Duration::from_mins(5);
/// A kubelet sets its first conditions within this time of registering.
const REGISTERING: Duration = Duration::from_secs(5);
/// How long a repair that has ended is shown.
const RECENT: Duration = Duration::from_hours(24);
/// How much of a kubelet's message is quoted, in bytes.
const MAX_WORDS: usize = 300;

/// What the other parts need to know of the Nodes.
#[derive(Default)]
pub struct Survey {
    /// Node names by kubelet version.
    pub versions: BTreeMap<String, Vec<String>>,
    pub disk_tainted: Vec<String>,
    /// How many Nodes have each pod limit.
    pub pod_limits: BTreeMap<usize, usize>,
    /// The leading network finding of each Node that has one.
    pub network_faults: BTreeMap<String, String>,
    pub cordoned_by_us: BTreeSet<String>,
    /// The names of the Nodes, if a selector has picked them.
    pub selected: Option<BTreeSet<String>>,
    /// The open repair of each Node that has one.
    pub progress: BTreeMap<String, Progress>,
    probes: Probes,
}

pub async fn without_report(api: &Api, selection: &Selection, agents: &Agents) -> anyhow::Result<Vec<Node>> {
    let mut nodes = Vec::new();
    let listed = each(api, &selection.nodes_path(), "Nodes", |object: NodeObject| {
        let (linux, written) = (is_linux(&object), last_heard(&object));
        let node = Node::from(object);
        let reported = Summary::on(&node).zip(written);
        let is_current = reported
            .is_some_and(|(summary, written)| agents.why_outdated(&node, &summary, written, clock::now()).is_none());
        if linux && !is_current {
            nodes.push(node);
        }
    })
    .await;
    listed.context("cannot list the Nodes")?;
    Ok(nodes)
}

pub async fn survey(
    api: &Api,
    report: &mut FleetReport,
    selection: &Selection,
    agents: &Agents,
    mut looks: Looks,
    now: Timestamp,
) -> anyhow::Result<Survey> {
    let mut survey = Survey {
        selected: selection.labels.as_ref().map(|_| BTreeSet::new()),
        ..Survey::default()
    };
    let mut absent = Vec::new();
    let mut twins = Twins::default();
    let listed = each(api, &selection.nodes_path(), "Nodes", |object: NodeObject| {
        twins.note(&object);
        let conditions = object.status.conditions.clone();
        let (linux, written) = (is_linux(&object), last_heard(&object));
        let node = Node::from(object);
        report.nodes += 1;
        survey.note(&node);
        readiness(report, &node, &conditions, now);
        if node.own_taint().is_some() {
            let is_keeper = |(summary, written): (Summary, _)| {
                summary.agent.is_some() && agents.why_outdated(&node, &summary, written, now).is_none()
            };
            own_taint(report, &node, Summary::on(&node).zip(written).is_some_and(is_keeper));
        }
        match looks.remove(&node.name) {
            Some(Ok(look)) => return read_look(report, &mut survey, selection, &node, &look.full),
            Some(Err(why)) => {
                let finding = Finding::new(Severity::Info, &node.name, why);
                report.add("fleet.unreached", "No pod could look at these nodes", finding);
                return;
            }
            None => {}
        }
        let Some((summary, written)) = Summary::on(&node).zip(written) else {
            if linux {
                absent.push((node.name, age(now, node.created_at) > JOINING));
            }
            return;
        };
        let outdated = agents.why_outdated(&node, &summary, written, now);
        report.reports.push(NodeReport {
            node: node.name.clone(),
            age_seconds: age(now, written).as_secs(),
            current: outdated.is_none(),
            agent: summary.agent.as_deref().map(|version| clean(&shorten(version, 40))),
        });
        last_repair(report, &mut survey, &node, &summary, now);
        if let Some(why) = outdated {
            survey.probes.excuse(&node);
            return silent_agent(report, &node, age(now, written), &why);
        }
        report.agents += 1;
        read_report(report, &mut survey, selection, &node, summary);
        for condition in conditions
            .iter()
            .filter(|condition| condition.kind.starts_with("Nodetend") && condition.status == "Unknown")
        {
            cannot_check(report, &mut survey, &node, &condition.kind, &condition.message);
        }
    })
    .await;
    if let Some(selector) = &selection.labels {
        listed.context("cannot list the Nodes")?;
        ensure!(report.nodes > 0, "no Node has the labels {}", clean(selector));
    } else {
        report.optional("Nodes", listed);
    }
    absent_agents(report, agents, absent);
    survey.probes.join(report);
    twins.report(report);
    Ok(survey)
}

fn cannot_check(report: &mut FleetReport, survey: &mut Survey, node: &Node, condition: &str, message: &str) {
    if condition == "NodetendNetworkProblem" {
        survey.probes.excuse(node);
    }
    let finding = Finding::new(Severity::Info, &node.name, message);
    report.add("fleet.cannot-check", "Agents cannot make some of their checks", finding);
}

/// With no agent to run them, its plans wait for nothing.
fn read_look(report: &mut FleetReport, survey: &mut Survey, selection: &Selection, node: &Node, full: &FullReport) {
    report.launched.push(node.name.clone());
    let mut summary = Summary::of(&full.report, None, full.heartbeat);
    for line in &mut summary.findings {
        line.repair = None;
    }
    read_report(report, survey, selection, node, summary);
    for condition in conditions(&full.report)
        .iter()
        .filter(|condition| condition.status == "Unknown")
    {
        cannot_check(report, survey, node, &condition.kind, &condition.message);
    }
}

fn own_taint(report: &mut FleetReport, node: &Node, has_keeper: bool) {
    let Some(taint) = node.own_taint() else { return };
    let title = format!("The taint {} keeps new pods away", keys::TAINT);
    let detail = format!("for {}", taint.value);
    if has_keeper {
        return report.add(
            "fleet.tainted",
            &title,
            Finding::new(Severity::Info, &node.name, detail),
        );
    }
    let finding = Finding::new(Severity::Warning, &node.name, detail)
        .fix(format!("# if a node is well: kubectl taint node NAME {}-", keys::TAINT));
    report.add(
        "fleet.tainted",
        &format!("{title}, and no agent is there to lift it"),
        finding,
    );
}

fn last_repair(report: &mut FleetReport, survey: &mut Survey, node: &Node, summary: &Summary, now: Timestamp) {
    let Some(progress) = summary.last_repair.clone() else {
        return;
    };
    match progress.finished_at.map(|at| age(now, at)) {
        None => {
            survey.progress.insert(node.name.clone(), progress);
        }
        Some(since) if since < RECENT => report.recent.push(Recent {
            node: node.name.clone(),
            progress,
            age_seconds: since.as_secs(),
        }),
        Some(_) => {}
    }
}

fn readiness(report: &mut FleetReport, node: &Node, conditions: &[ConditionObject], now: Timestamp) {
    let ready = conditions.iter().find(|condition| condition.kind == "Ready");
    if ready.is_some_and(|ready| ready.status == "True") {
        return;
    }
    let words = ready.map_or_else(String::new, |ready| shorten(&redact(&ready.message), MAX_WORDS));
    let since = ready.and_then(|ready| ready.last_transition_time);
    let never_ready = since.is_none_or(|since| age(since, node.created_at) <= REGISTERING);
    if never_ready && age(now, node.created_at) <= JOINING {
        let finding = Finding::new(Severity::Info, &node.name, words);
        report.add("fleet.joining", "New nodes are not Ready yet", finding);
    } else {
        let finding = Finding::new(Severity::Critical, &node.name, words);
        report.add("fleet.not-ready", "Nodes are not Ready", finding);
    }
}

fn silent_agent(report: &mut FleetReport, node: &Node, silent_for: Duration, why: &str) {
    let detail = format!("last heard {} ago; {why}", duration(silent_for));
    report.add(
        "fleet.agent-silent",
        "The agent has gone silent, so its conditions are out of date",
        Finding::new(Severity::Warning, &node.name, detail),
    );
}

/// `absent` holds each Node without a report, and whether it has had the time to get one.
fn absent_agents(report: &mut FleetReport, agents: &Agents, absent: Vec<(String, bool)>) {
    let installed = agents.any_pod() || !report.reports.is_empty();
    for (name, overdue) in absent {
        let severity = if installed && overdue {
            Severity::Warning
        } else {
            Severity::Info
        };
        let finding = Finding::new(severity, &name, agents.pod_trouble(&name).unwrap_or_default());
        report.add(
            "fleet.agent-absent",
            "No agent has reported, so faults inside these nodes cannot be seen",
            finding,
        );
    }
}

impl Survey {
    fn note(&mut self, node: &Node) {
        self.probes.note_node(node);
        if let Some(names) = &mut self.selected {
            names.insert(node.name.clone());
        }
        self.versions
            .entry(node.kubelet_version.clone())
            .or_default()
            .push(node.name.clone());
        if node.taints.iter().any(|taint| taint.key == DISK_PRESSURE_TAINT) {
            self.disk_tainted.push(node.name.clone());
        }
        if node.unschedulable && node.annotations.contains_key(keys::CORDONED) {
            self.cordoned_by_us.insert(node.name.clone());
        }
        if let Some(limit) = node.allocatable_pods {
            *self.pod_limits.entry(limit).or_default() += 1;
        }
    }
}

fn read_report(report: &mut FleetReport, survey: &mut Survey, selection: &Selection, node: &Node, summary: Summary) {
    for mistake in &summary.mistakes {
        report.add(
            "fleet.settings",
            "A nodetend annotation, label or config has a mistake",
            Finding::new(Severity::Warning, &node.name, mistake),
        );
    }
    if summary.checks_nothing {
        report.idle_agent_count += 1;
        cannot_check(report, survey, node, "", "every check is disabled or skipped");
    }
    if let Some(left_out) = summary.left_out {
        let detail = format!("{} left out", count(left_out, "finding"));
        let finding = Finding::new(Severity::Info, &node.name, detail).fix("# `nodetend node NAME` lists all");
        report.add(
            "fleet.report-cut",
            "Nodes have more findings than their reports hold",
            finding,
        );
    }
    survey.probes.note_report(node, &summary);
    for line in &summary.of_cluster {
        traffic::add_cluster_fault(report, node, line);
    }
    for mut line in summary.findings {
        // An effect is left to its cause, unless that is not asked about.
        line.caused_by.take_if(|cause| !selection.covers(cause));
        read_line(report, survey, node, line);
    }
    let is_shown = |line: &Line| line.caused_by.as_ref().is_none_or(|cause| !selection.covers(cause));
    let has_own_silence = |line: &Line| {
        line.silenced
            .as_ref()
            .is_some_and(|silenced| silenced.check == line.check)
    };
    for line in summary
        .silenced
        .into_iter()
        .filter(|line| has_own_silence(line) || is_shown(line))
    {
        report.silenced.extend(line.silenced.map(|silenced| SilencedFinding {
            node: node.name.clone(),
            check: line.check,
            summary: line.summary,
            silenced,
        }));
    }
}

fn read_line(report: &mut FleetReport, survey: &mut Survey, node: &Node, line: Line) {
    if line.check.starts_with("network.") && line.severity >= Severity::Warning {
        survey
            .network_faults
            .entry(node.name.clone())
            .or_insert_with(|| format!("{}: {}", line.check, line.summary));
    }
    // Skew is judged from the Nodes themselves, agent or not.
    if line.caused_by.is_none() && line.severity >= Severity::Warning && line.check != "kubelet.version-skew" {
        let registry = Registry::built_in();
        let known = registry.get(&line.check);
        let finding = Finding::new(line.severity, &node.name, &line.summary)
            .fixes(known.map(|check| format!("nodetend explain {}", check.id)));
        let title = match known {
            Some(check) => &check.title,
            None if area_of(&line.check) == CustomCheck::AREA => "Found by a check of your own",
            None => "Found by a newer agent",
        };
        report.add(&line.check, title, finding);
    }
    if let Some(mut repair) = line.repair
        && repair.withheld.is_some()
    {
        repair.allow.retain(|command| is_own_command(command, &node.name));
        report.waiting.push(Waiting {
            node: node.name.clone(),
            check: clean(&line.check),
            repair,
        });
    }
}

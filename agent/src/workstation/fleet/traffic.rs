//! What only all nodes' probes together show: who is cut off from whom, and a Service that fails for the whole cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::FleetReport;
use crate::facts::network::costly_checks::REACHABILITY;
use crate::model::{Finding, Loss, Node, PathReport, Severity};
use crate::report::partition::{Cut, Graph};
use crate::report::publish::{Line, Summary};
use crate::text::list;

const EXPLAIN: &str = "nodetend explain network.reachability";

#[derive(Default)]
pub struct Probes {
    /// The name of each Ready Node, by everything that a report may know it by.
    names: BTreeMap<String, String>,
    reports: Vec<(String, PathReport)>,
    /// The nodes for whose lost paths `fleet` has a better reason, such as their own finding or a boot.
    explained: BTreeSet<String>,
}

impl Probes {
    /// `fleet.not-ready` has the other Nodes.
    pub fn note_node(&mut self, node: &Node) {
        if node.is("Ready") {
            for key in node
                .pod_cidrs
                .iter()
                .map(ToString::to_string)
                .chain([node.name.clone()])
            {
                self.names.insert(key, node.name.clone());
            }
        }
    }

    pub fn excuse(&mut self, node: &Node) {
        self.explained.insert(node.name.clone());
    }

    pub fn note_report(&mut self, node: &Node, summary: &Summary) {
        if summary.own_network_fault().is_some() {
            self.excuse(node);
        } else if let Some(paths) = &summary.paths {
            self.reports.push((node.name.clone(), paths.clone()));
        }
    }

    pub fn join(&self, report: &mut FleetReport) {
        let mut graph = Graph::default();
        for (from, paths) in &self.reports {
            for to in paths.reached.iter().filter_map(|key| self.names.get(key)) {
                graph.reached(from, to);
            }
            for lost in &paths.lost {
                if let Some(to) = self.names.get(&lost.peer).filter(|to| !self.explained.contains(*to)) {
                    graph.lost(from, to, lost.loss);
                }
            }
        }
        for cut in graph.cuts() {
            add(report, cut);
        }
    }
}

fn add(report: &mut FleetReport, cut: Cut) {
    let severity = |loss: Loss| {
        if loss.is_total() {
            Severity::Critical
        } else {
            Severity::Warning
        }
    };
    // The cut takes the place of each node's own view of it.
    let own_views = report.withdraw(REACHABILITY, &cut.nodes());
    let (cause, title, finding) = match cut {
        Cut::Node { name, peers, loss } => {
            let detail = match own_views.into_iter().find(|view| view.name == name) {
                Some(view) => view.detail,
                None => format!("on the way to {}, {}", list(peers), words(loss)),
            };
            let title = if loss.is_total() {
                "Nodes are cut off from the pod network"
            } else {
                "Nodes lose some packets on every path"
            };
            ("fleet.cut-off", title, Finding::new(severity(loss), name, detail))
        }
        Cut::Groups {
            groups: [one, other],
            loss,
        } => {
            let detail = format!("on the way to {}, {}", list(other), words(loss));
            let title = "Two groups of nodes cannot reach each other";
            (
                "fleet.partition",
                title,
                Finding::new(severity(loss), list(one), detail),
            )
        }
        Cut::Pair {
            ends: [one, other],
            loss,
        } => {
            let detail = format!("on the way to {other}, {}", words(loss));
            let title = "The path between two nodes loses packets";
            ("fleet.path", title, Finding::new(Severity::Warning, one, detail))
        }
    };
    report.add(cause, title, finding.fix(EXPLAIN));
}

fn words(loss: Loss) -> &'static str {
    match loss {
        Loss::Everything => {
            "nothing is answered, not even at the nodes' own addresses: a node is off, or the network is cut"
        }
        Loss::PodNetwork => "the nodes' own addresses answer, but the pod network does not: look at the tunnel's port",
        Loss::LargePackets => "large packets are lost: look at the path's MTU",
        Loss::Checksums => "UDP with a checksum is lost: look at checksum offload",
        Loss::Other => "packets are lost",
    }
}

/// A node puts such a fault down to the cluster, and so does not call it a problem itself.
pub fn add_cluster_fault(report: &mut FleetReport, node: &Node, line: &Line) {
    if line.caused_by.is_some() {
        return;
    }
    let (cause, title) = match line.check.as_str() {
        "network.dns" => ("fleet.dns", "Cluster DNS fails"),
        _ => ("fleet.services", "A Service's endpoints do not answer"),
    };
    report.add(cause, title, Finding::new(line.severity, &node.name, &line.summary));
}

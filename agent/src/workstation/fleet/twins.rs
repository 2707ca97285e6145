//! Nodes that share a machine id or a host name, as clones of one image do. No agent can see that.

use std::collections::BTreeMap;

use super::FleetReport;
use crate::cluster::objects::NodeObject;
use crate::model::{Finding, Severity, machine_id};
use crate::text::list;

const HOST_NAME: &str = "kubernetes.io/hostname";

/// The names of the Nodes that have each value.
#[derive(Default)]
pub struct Twins {
    machine_ids: BTreeMap<String, Vec<String>>,
    host_names: BTreeMap<String, Vec<String>>,
}

impl Twins {
    /// Only Ready Nodes count: a machine that has joined again under another name leaves its old Node behind.
    pub fn note(&mut self, node: &NodeObject) {
        let mut conditions = node.status.conditions.iter();
        if !conditions.any(|condition| condition.kind == "Ready" && condition.status == "True") {
            return;
        }
        let host_name = node.metadata.labels.get(HOST_NAME).cloned().unwrap_or_default();
        let id = machine_id(&node.status.node_info.machine_id);
        for (nodes, value) in [(&mut self.machine_ids, id), (&mut self.host_names, host_name)] {
            if !value.is_empty() {
                nodes.entry(value).or_default().push(node.metadata.name.clone());
            }
        }
    }

    pub fn report(&self, report: &mut FleetReport) {
        let kinds = [
            (
                &self.machine_ids,
                "fleet.shared-machine-id",
                "Nodes share a machine id, from which systemd derives DHCP leases and the addresses of virtual devices",
                "# on all but one: drain it, empty /etc/machine-id, remove /var/lib/dbus/machine-id, and reboot",
            ),
            (
                &self.host_names,
                "fleet.shared-host-name",
                "Nodes share the label kubernetes.io/hostname, so affinities and local volumes take them for one",
                "# give each machine a host name of its own, and join it again",
            ),
        ];
        for (groups, cause, title, fix) in kinds {
            for names in groups.values().filter(|names| names.len() > 1) {
                for name in names {
                    let others = list(names.iter().filter(|other| *other != name));
                    let finding = Finding::new(Severity::Warning, name, format!("with {others}"));
                    report.add(cause, title, finding.fix(fix));
                }
            }
        }
    }
}

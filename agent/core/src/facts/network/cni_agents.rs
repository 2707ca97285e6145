//! The CNIs whose plugin depends on an agent on each node.

use crate::model::{CniConfig, NoVerdict, Pod, Snapshot, skipped};

pub struct Agent {
    pub plugin: &'static str,
    pub name: &'static str,
    /// Its container's name in the upstream manifests.
    container: &'static str,
    /// It may also run as a unit, or in a container of another name. With none, the plugin works without it.
    pub programs: &'static [&'static str],
}

static AGENTS: [Agent; 5] = [
    Agent {
        plugin: "calico",
        name: "Calico",
        container: "calico-node",
        programs: &["calico-node", "calico-felix"],
    },
    Agent {
        plugin: "cilium-cni",
        name: "Cilium",
        container: "cilium-agent",
        programs: &["cilium-agent"],
    },
    Agent {
        plugin: "aws-cni",
        name: "the AWS VPC CNI",
        container: "aws-node",
        programs: &["aws-k8s-agent", "ipamd"],
    },
    Agent {
        plugin: "multus",
        name: "Multus",
        container: "kube-multus",
        programs: &[],
    },
    Agent {
        plugin: "multus-shim",
        name: "Multus",
        container: "kube-multus",
        programs: &["multus-daemon"],
    },
];

impl Agent {
    pub fn pod<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Pod> {
        let mut pods = snapshot
            .pods
            .seen()?
            .iter()
            .filter(|pod| !pod.terminating && !pod.finished());
        pods.find(|pod| pod.containers.iter().any(|container| container == self.container))
    }

    pub fn lacks_its_pod(&self, snapshot: &Snapshot) -> bool {
        !self.programs.is_empty() && snapshot.pods.seen().is_some() && self.pod(snapshot).is_none()
    }

    fn serves(&self, config: &CniConfig) -> bool {
        config.plugin == self.plugin || config.chained.iter().any(|plugin| plugin == self.plugin)
    }
}

/// Those that a new pod needs.
pub fn needed(snapshot: &Snapshot) -> Result<Vec<&'static Agent>, NoVerdict> {
    let configs = snapshot.cni.need()?.configs_in_use();
    let is_needed = |agent: &&Agent| configs.iter().any(|config| agent.serves(config));
    let agents: Vec<_> = AGENTS.iter().filter(is_needed).collect();
    if agents.is_empty() {
        return skipped("the pod network is not Calico, Cilium, the AWS VPC CNI or Multus");
    }
    Ok(agents)
}

//! Whether another tool is at work on the node. Two hands on one node can undo each other's cordons and restarts.

use crate::model::{Node, Pod, keys};

/// Taints, and what each says. Those of a node that is only a candidate for removal or a reboot are left out.
const TAINTS: [(&str, &str); 10] = [
    (
        "ToBeDeletedByClusterAutoscaler",
        "the cluster autoscaler is removing this node",
    ),
    ("karpenter.sh/disrupted", "Karpenter is removing this node"),
    ("karpenter.sh/disruption", "Karpenter is removing this node"),
    ("medik8s.io/remediation", REMEDIATION),
    ("medik8s.io/fence-agents-remediation", REMEDIATION),
    ("remediation.medik8s.io/self-node-remediation", REMEDIATION),
    ("remediation.medik8s.io/fence-agents-remediation", REMEDIATION),
    ("node.kubernetes.io/out-of-service", REMEDIATION),
    (
        "medik8s.io/drain",
        "the node maintenance operator is draining this node",
    ),
    (
        "node.cluster.x-k8s.io/outdated-revision",
        "Cluster API is replacing this node",
    ),
];
const REMEDIATION: &str = "a node health check is remediating this node";

/// Parts of the names under which programs cordon. By default kured and Cluster API leave no other mark.
const CORDONING_PROGRAMS: [(&str, &str); 6] = [
    ("kured", "kured"),
    ("cluster-api", "Cluster API"),
    ("capi-", "Cluster API"),
    ("cluster-autoscaler", "the cluster autoscaler"),
    ("karpenter", "Karpenter"),
    ("machine-config", "the machine config operator"),
];

/// Who it is, and how that shows.
pub fn at_work(node: &Node, pods: &[Pod]) -> Option<String> {
    for (key, what) in TAINTS {
        if node.taints.iter().any(|taint| taint.key == key) {
            return Some(format!("{what} (taint {key})"));
        }
    }
    if node.annotations.contains_key(keys::KURED_REBOOT) {
        return Some(format!(
            "kured is rebooting this node (annotation {})",
            keys::KURED_REBOOT
        ));
    }
    if node
        .annotations
        .get(keys::MACHINE_CONFIG_STATE)
        .is_some_and(|state| state == "Working")
    {
        let key = keys::MACHINE_CONFIG_STATE;
        return Some(format!(
            "the machine config operator is updating this node (annotation {key})"
        ));
    }
    for pod in pods.iter().filter(|pod| !pod.finished()) {
        if let Some(plan) = &pod.upgrade_plan {
            return Some(format!(
                "system-upgrade-controller is applying its plan {plan} here (pod {})",
                pod.id
            ));
        }
    }
    if node.deleted_at.is_some() {
        return Some("the Node is being deleted".into());
    }
    let program = node.cordoned_by.as_ref()?;
    // Controllers built with kubebuilder, Cluster API's among them, all go by this name.
    if program == "manager" {
        return Some("Cluster API or another controller has cordoned this node (field manager `manager`)".into());
    }
    let (_, tool) = CORDONING_PROGRAMS.iter().find(|(part, _)| program.contains(part))?;
    Some(format!("{tool} has cordoned this node"))
}

//! The fields of a Node object that decide whether it is a destination for evicted pods.

use serde::de::IgnoredAny;

use super::pod::{Condition, Resources, api_objects};
use crate::model::selector::Labels;
use crate::model::{Severity, Taint, image_key};

/// Findings of these checks concern the node's next restart or nodetend itself, not the pods that it runs. They are
/// also typical of a whole fleet, which could otherwise never be drained.
const CHECKS_WITHOUT_EFFECT_ON_PODS: [&str; 6] = [
    "kubelet.exec-start",
    "kubelet.next-start",
    "kubelet.restart-pending",
    "kubelet.version-skew",
    "repair.cordon",
    "repair.journal",
];
const PROBLEM_CONDITIONS: [&str; 4] = ["DiskPressure", "MemoryPressure", "PIDPressure", "NetworkUnavailable"];

api_objects! {
    SchedulingNode { metadata: NodeMetadata, spec: NodeSpec, status: NodeStatus }
    NodeMetadata { name: String, labels: Labels, annotations: NodeAnnotations, deletion_timestamp: Option<IgnoredAny> }
    NodeAnnotations {
        #[serde(rename = "nodetend.io/report")]
        report: String,
    }
    NodeSpec { unschedulable: bool, taints: Vec<Taint> }
    NodeStatus { allocatable: Resources, conditions: Vec<Condition>, images: Vec<NodeImage> }
    NodeImage { names: Option<Vec<String>> }
    ReportSummary { findings: Vec<ReportedFinding>, silenced: Vec<ReportedFinding> }
    ReportedFinding { check: String, severity: Option<Severity> }
}

impl SchedulingNode {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn get_label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    fn has_condition(&self, kind: &str) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|condition| condition.kind == kind && condition.status == "True")
    }

    /// Why the scheduler or the kubelet would put no pod here, whatever the pod is.
    pub fn find_unavailability(&self) -> Option<&'static str> {
        if !self.has_condition("Ready") {
            Some("is not Ready")
        } else if self.metadata.deletion_timestamp.is_some() {
            Some("is being deleted")
        } else {
            None
        }
    }

    pub fn find_problem_condition(&self) -> Option<&'static str> {
        PROBLEM_CONDITIONS.into_iter().find(|kind| self.has_condition(kind))
    }

    /// The check and the severity of the worst finding that can affect a pod. A silence does not lessen the effect.
    pub fn find_worst_finding(&self) -> Option<(String, Severity)> {
        let report: ReportSummary = serde_json::from_str(&self.metadata.annotations.report).ok()?;
        let findings = report.findings.into_iter().chain(report.silenced);
        findings
            .filter(|finding| !CHECKS_WITHOUT_EFFECT_ON_PODS.contains(&finding.check.as_str()))
            .filter_map(|finding| Some((finding.check, finding.severity?)))
            .filter(|(_, severity)| *severity >= Severity::Warning)
            .min_by_key(|(_, severity)| std::cmp::Reverse(*severity))
    }

    /// The kubelet reports its 50 largest images by default.
    pub fn has_image(&self, reference: &str) -> bool {
        let key = image_key(reference);
        let mut names = self.status.images.iter().flat_map(|image| image.names.iter().flatten());
        names.any(|name| image_key(name) == key)
    }
}

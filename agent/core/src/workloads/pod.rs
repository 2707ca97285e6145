//! The fields of a Pod object that scheduling depends on. They are read for an eviction and not kept afterwards.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::selector::{LabelSelector, Labels, NodeSelector, compare_integers};
use crate::model::{PodId, Taint};
use crate::parse::quantity;

/// Declares structs whose fields are all optional and named as in the API.
macro_rules! api_objects {
    ($($(#[$outer:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty),* $(,)? })*) => {$(
        $(#[$outer])*
        #[derive(Debug, Clone, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$attribute])* pub $field: $kind),* }
    )*};
}
pub(super) use api_objects;

api_objects! {
    SchedulingPod { metadata: Metadata, spec: PodSpec, status: PodStatus }
    Metadata {
        name: String,
        namespace: String,
        uid: String,
        labels: Labels,
        annotations: Annotations,
        owner_references: Vec<OwnerReference>,
        deletion_timestamp: Option<IgnoredAny>,
    }
    Annotations {
        #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
        safe_to_evict: String,
    }
    OwnerReference { api_version: String, kind: String, name: String, uid: String, controller: bool }
    PodSpec {
        node_name: String,
        node_selector: Labels,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<SpreadConstraint>,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resources: Requirements,
        overhead: Resources,
        resource_claims: Vec<IgnoredAny>,
        volumes: Vec<Volume>,
    }
    Affinity {
        #[serde(rename = "nodeAffinity")]
        node: NodeAffinity,
        #[serde(rename = "podAffinity")]
        pod: PodAffinity,
        #[serde(rename = "podAntiAffinity")]
        anti_pod: PodAffinity,
    }
    NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
    }
    PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<PodAffinityTerm>,
    }
    /// The API server has merged `matchLabelKeys` and `mismatchLabelKeys` into `labelSelector`.
    PodAffinityTerm {
        label_selector: Option<LabelSelector>,
        namespaces: Vec<String>,
        namespace_selector: Option<IgnoredAny>,
        topology_key: String,
    }
    SpreadConstraint {
        max_skew: usize,
        min_domains: usize,
        topology_key: String,
        when_unsatisfiable: String,
        label_selector: Option<LabelSelector>,
        match_label_keys: Vec<String>,
        node_affinity_policy: String,
        node_taints_policy: String,
    }
    Toleration { key: String, operator: String, value: String, effect: String }
    Container {
        name: String,
        image: String,
        image_pull_policy: String,
        restart_policy: String,
        resources: Requirements,
        ports: Vec<Port>,
        volume_mounts: Vec<VolumeMount>,
        readiness_probe: Option<IgnoredAny>,
        startup_probe: Option<IgnoredAny>,
    }
    Requirements { requests: Resources }
    Port {
        #[serde(rename = "hostPort")]
        host_number: u16,
        protocol: String,
        #[serde(rename = "hostIP")]
        host_ip: String,
    }
    VolumeMount { name: String, read_only: bool }
    Volume { name: String, host_path: Option<HostPath>, persistent_volume_claim: Option<ClaimSource> }
    HostPath {
        path: String,
        #[serde(rename = "type")]
        kind: String,
    }
    ClaimSource { claim_name: String }
    PodStatus {
        phase: String,
        conditions: Vec<Condition>,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
    }
    Condition {
        #[serde(rename = "type")]
        kind: String,
        status: String,
        reason: String,
        message: String,
    }
    ContainerStatus { restart_count: u64, state: ContainerState }
    ContainerState { waiting: Option<Waiting> }
    Waiting { reason: String }
}

/// Quantities by resource name, in thousandths of their unit.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Resources(pub BTreeMap<String, u64>);

impl From<BTreeMap<String, String>> for Resources {
    fn from(quantities: BTreeMap<String, String>) -> Self {
        let parse = |(name, text): (String, String)| Some((name, quantity::parse_thousandths(&text)?));
        Self(quantities.into_iter().filter_map(parse).collect())
    }
}

impl Resources {
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        for (name, amount) in &other.0 {
            self.0.insert(name.clone(), operation(self.get(name), *amount));
        }
    }
}

impl Port {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let binds_all = |port: &Self| matches!(port.host_ip.as_str(), "" | "0.0.0.0");
        (self.host_number, &self.protocol) == (other.host_number, &other.protocol)
            && (binds_all(self) || binds_all(other) || self.host_ip == other.host_ip)
    }
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        let matches_value = match self.operator.as_str() {
            "Exists" => true,
            "" | "Equal" => self.value == taint.value,
            operator => compare_integers(operator, &taint.value, &self.value),
        };
        matches_value
            && (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
    }
}

impl PodAffinityTerm {
    /// Whether the term of a pod in `own_namespace` selects `other`. Namespace labels are not read, so a
    /// `namespaceSelector` is taken to select every namespace.
    pub fn selects(&self, own_namespace: &str, other: &SchedulingPod) -> bool {
        let namespace = &other.metadata.namespace;
        let is_in_scope = self.namespace_selector.is_some()
            || self.namespaces.contains(namespace)
            || self.namespaces.is_empty() && namespace == own_namespace;
        is_in_scope
            && self
                .label_selector
                .as_ref()
                .is_some_and(|selector| selector.matches(&other.metadata.labels))
    }
}

impl SchedulingPod {
    pub fn id(&self) -> PodId {
        PodId {
            namespace: self.metadata.namespace.clone(),
            name: self.metadata.name.clone(),
            uid: self.metadata.uid.clone(),
        }
    }

    pub fn find_controller(&self) -> Option<&OwnerReference> {
        self.metadata.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn find_condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_ready(&self) -> bool {
        !self.is_terminating() && self.find_condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        taint.effect == "PreferNoSchedule"
            || self
                .spec
                .tolerations
                .iter()
                .any(|toleration| toleration.tolerates(taint))
    }

    pub fn list_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    pub fn list_host_ports(&self) -> impl Iterator<Item = &Port> {
        let ports = self.list_containers().flat_map(|container| &container.ports);
        ports.filter(|port| port.host_number != 0)
    }

    pub fn list_claims(&self) -> impl Iterator<Item = &str> {
        let sources = self
            .spec
            .volumes
            .iter()
            .filter_map(|volume| volume.persistent_volume_claim.as_ref());
        sources.map(|source| source.claim_name.as_str())
    }

    /// The path of a hostPath volume in which the pod can store data that another node does not have.
    pub fn find_writable_host_path(&self) -> Option<&str> {
        self.spec.volumes.iter().find_map(|volume| {
            let source = volume.host_path.as_ref()?;
            let mut mounts = self.list_containers().flat_map(|container| &container.volume_mounts);
            let is_writable = mounts.any(|mount| mount.name == volume.name && !mount.read_only);
            let stores_data = !matches!(source.kind.as_str(), "Socket" | "CharDevice");
            (is_writable && stores_data).then_some(source.path.as_str())
        })
    }

    /// The effective requests: the greater of the containers with the sidecars, and of each init container with the
    /// sidecars before it. Pod-level requests replace that, the overhead is added, and the pod itself counts as one.
    pub fn sum_requests(&self) -> Resources {
        let mut total = Resources::default();
        let mut init_peak = Resources::default();
        for container in &self.spec.init_containers {
            let mut concurrent = total.clone();
            concurrent.add(&container.resources.requests);
            init_peak.combine(&concurrent, u64::max);
            if container.restart_policy == "Always" {
                total = concurrent;
            }
        }
        for container in &self.spec.containers {
            total.add(&container.resources.requests);
        }
        total.combine(&init_peak, u64::max);
        total.0.extend(self.spec.resources.requests.0.clone());
        total.add(&self.spec.overhead);
        total.0.insert("pods".into(), 1000);
        total
    }
}

//! API objects with only the fields that nodetend reads. The rest is skipped while parsing, and costs no memory.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::selector::{NodeRequirements, NodeSelector};
use crate::model::{
    Amount, ClaimMount, Condition, EvictionPreference, Node, Pod, PodId, StartFailure, Taint, keys, machine_id,
};
use crate::parse::{error_words, quantity, start_error};
use crate::text::{clean, shorten};

/// As a label or as a taint.
const CONTROL_PLANE_ROLES: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];
/// The ends of flannel's annotations. Their prefix can be configured.
const FLANNEL_SUFFIXES: [&str; 6] = [
    "kube-subnet-manager",
    "backend-type",
    "backend-data",
    "backend-v6-data",
    "public-ip",
    "public-ipv6",
];

/// Declares structs in which every field is optional and named as in the API.
macro_rules! objects {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty),* $(,)? })*) => {$(
        #[derive(Debug, Clone, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$attribute])* pub $field: $kind),* }
    )*};
}
pub(crate) use objects;

#[derive(Debug, Deserialize)]
pub struct List<T> {
    #[serde(default)]
    pub metadata: Metadata,
    #[serde(default = "Vec::new")]
    pub items: Vec<T>,
}

objects! {
    Metadata {
        name: String,
        namespace: String,
        uid: String,
        resource_version: String,
        #[serde(rename = "continue")]
        next_page: String,
        remaining_item_count: usize,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<Timestamp>,
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
        owner_references: Vec<OwnerReference>,
        managed_fields: Vec<ManagedFields>,
    }
    ManagedFields { manager: String, time: Option<Timestamp>, fields_v1: OwnedFields }
    OwnedFields {
        #[serde(rename = "f:metadata")]
        metadata: OwnedMetadata,
        #[serde(rename = "f:spec")]
        spec: OwnedSpec,
    }
    OwnedMetadata {
        #[serde(rename = "f:annotations")]
        annotations: serde_json::Map<String, serde_json::Value>,
    }
    OwnedSpec {
        #[serde(rename = "f:unschedulable")]
        unschedulable: Option<IgnoredAny>,
    }
    OwnerReference { api_version: String, kind: String, name: String, controller: bool }
    ConditionObject {
        #[serde(rename = "type")]
        kind: String,
        status: String,
        reason: String,
        message: String,
        last_transition_time: Option<Timestamp>,
        last_heartbeat_time: Option<Timestamp>,
    }
    NodeObject { metadata: Metadata, spec: NodeSpec, status: NodeStatus }
    NodeSpec {
        #[serde(rename = "podCIDRs")]
        pod_cidrs: Vec<String>,
        unschedulable: bool,
        taints: Vec<Taint>,
    }
    NodeStatus {
        conditions: Vec<ConditionObject>,
        node_info: NodeInfo,
        allocatable: Allocatable,
        addresses: Vec<NodeAddress>,
        daemon_endpoints: DaemonEndpoints,
    }
    NodeAddress {
        #[serde(rename = "type")]
        kind: String,
        address: String,
    }
    DaemonEndpoints { kubelet_endpoint: DaemonEndpoint }
    DaemonEndpoint {
        #[serde(rename = "Port")]
        port: u16,
    }
    NodeInfo {
        kubelet_version: String,
        operating_system: String,
        #[serde(rename = "machineID")]
        machine_id: String,
        #[serde(rename = "bootID")]
        boot_id: String,
    }
    Allocatable { pods: String }
    PodObject { metadata: Metadata, spec: PodSpec, status: PodStatus }
    PodSpec {
        node_name: String,
        node_selector: BTreeMap<String, String>,
        affinity: Affinity,
        host_network: bool,
        containers: Vec<ContainerSpec>,
        init_containers: Vec<ContainerSpec>,
        ephemeral_containers: Vec<ContainerSpec>,
        volumes: Vec<Volume>,
    }
    Affinity { node_affinity: NodeAffinity }
    NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
    }
    ContainerSpec { name: String, image: String, volume_mounts: Vec<VolumeMount> }
    VolumeMount { name: String, mount_path: String }
    Volume {
        name: String,
        empty_dir: Option<IgnoredAny>,
        nfs: Option<IgnoredAny>,
        image: Option<ImageVolume>,
        persistent_volume_claim: Option<ClaimVolume>,
        ephemeral: Option<IgnoredAny>,
    }
    ClaimVolume { claim_name: String }
    ImageVolume { reference: String }
    PodStatus {
        phase: String,
        reason: String,
        conditions: Vec<ConditionObject>,
        container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>,
    }
    ContainerStatus { name: String, state: ContainerState, last_state: ContainerState }
    ContainerState { waiting: Option<Waiting>, running: Option<Running>, terminated: Option<Terminated> }
    Waiting { reason: String, message: String }
    Running { started_at: Option<Timestamp> }
    Terminated { reason: String, message: String, finished_at: Option<Timestamp> }
}

/// The API server records which program last wrote each field, and when that program last wrote anything.
impl Metadata {
    fn cordoned_by(&self) -> Option<String> {
        let writer = self
            .managed_fields
            .iter()
            .find(|entry| entry.fields_v1.spec.unschedulable.is_some())?;
        Some(writer.manager.clone())
    }

    fn writers_of(&self, annotation: &str) -> impl Iterator<Item = &ManagedFields> {
        self.managed_fields.iter().filter(move |entry| entry.owns(annotation))
    }

    fn written_at(&self, annotation: &str) -> Option<Timestamp> {
        self.writers_of(annotation).filter_map(|entry| entry.time).max()
    }

    /// The name in `signature`. One that another program wrote is left from an earlier value of `annotation`.
    fn signed_by(&self, annotation: &str, signature: &str) -> Option<String> {
        let is_of_one_write = self.writers_of(annotation).any(|entry| entry.owns(signature));
        let name = self.annotations.get(signature).filter(|_| is_of_one_write)?;
        Some(clean(&shorten(name, 200)))
    }
}

impl ManagedFields {
    fn owns(&self, annotation: &str) -> bool {
        let mut fields = self.fields_v1.metadata.annotations.keys();
        fields.any(|field| {
            field
                .strip_prefix("f:")
                .is_some_and(|key| key.eq_ignore_ascii_case(annotation))
        })
    }
}

impl Metadata {
    /// A Deployment names its ReplicaSets after itself and the hash that their pods carry as a label.
    fn workload(&self) -> Option<String> {
        let owner = self.owner_references.iter().find(|owner| owner.controller)?;
        if owner.kind == "ReplicaSet"
            && let Some(hash) = self.labels.get("pod-template-hash")
            && let Some(deployment) = owner.name.strip_suffix(&format!("-{hash}"))
        {
            return Some(format!("Deployment {deployment}"));
        }
        // A static pod's owner is its Node.
        (owner.kind != "Node").then(|| format!("{} {}", owner.kind, owner.name))
    }
}

fn is_read_label(key: &str) -> bool {
    keys::is_ours(key) || keys::is_mistyped(key)
}

fn is_read_annotation(key: &str) -> bool {
    is_read_label(key)
        || key.starts_with(keys::OPS_PREFIX)
        || keys::behind(keys::SILENCE_PREFIX, key).is_some()
        || [keys::KURED_REBOOT, keys::MACHINE_CONFIG_STATE].contains(&key)
        || key.starts_with("kube-router.io/pod-cidr")
        || FLANNEL_SUFFIXES.iter().any(|suffix| key.ends_with(suffix))
}

impl From<NodeObject> for Node {
    fn from(object: NodeObject) -> Self {
        let NodeObject {
            mut metadata,
            spec,
            status,
        } = object;
        let has_role =
            |role: &str| metadata.labels.contains_key(role) || spec.taints.iter().any(|taint| taint.key == role);
        let control_plane = CONTROL_PLANE_ROLES.into_iter().any(has_role);
        let scheduling_labels = metadata.labels.clone();
        metadata.labels.retain(|key, _| is_read_label(key));
        metadata.annotations.retain(|key, _| is_read_annotation(key));
        let internal = status.addresses.iter().filter(|entry| entry.kind == "InternalIP");
        let condition = |condition: ConditionObject| Condition {
            message: (condition.kind == "Ready" && condition.status != "True" && !condition.message.is_empty())
                .then(|| error_words::telling(&condition.message)),
            kind: condition.kind,
            status: condition.status,
            since: condition.last_transition_time,
        };
        Self {
            cordoned_by: if spec.unschedulable {
                metadata.cordoned_by()
            } else {
                None
            },
            approved_at: metadata.written_at(keys::APPROVE),
            approved_by: metadata.signed_by(keys::APPROVE, keys::APPROVED_BY),
            requested_at: metadata.written_at(keys::REQUEST),
            requested_by: metadata.signed_by(keys::REQUEST, keys::REQUESTED_BY),
            deleted_at: metadata.deletion_timestamp,
            name: metadata.name,
            uid: metadata.uid,
            created_at: metadata.creation_timestamp.unwrap_or_default(),
            labels: metadata.labels,
            scheduling_labels,
            annotations: metadata.annotations,
            control_plane,
            pod_cidrs: spec.pod_cidrs.iter().filter_map(|cidr| cidr.parse().ok()).collect(),
            addresses: internal.filter_map(|entry| entry.address.parse().ok()).collect(),
            kubelet_port: Some(status.daemon_endpoints.kubelet_endpoint.port).filter(|port| *port > 0),
            unschedulable: spec.unschedulable,
            taints: spec.taints,
            conditions: status.conditions.into_iter().map(condition).collect(),
            kubelet_version: status.node_info.kubelet_version,
            machine_id: machine_id(&status.node_info.machine_id),
            boot_id: status.node_info.boot_id,
            allocatable_pods: match quantity::amount(&status.allocatable.pods) {
                Some(Amount::Count(pods)) => pods.try_into().ok(),
                _ => None,
            },
        }
    }
}

impl PodSpec {
    /// All but emptyDirs, and the volume that every pod gets for its service account.
    fn awaited_volumes(&self) -> Vec<String> {
        let is_awaited = |volume: &&Volume| volume.empty_dir.is_none() && !volume.name.starts_with("kube-api-access-");
        self.volumes
            .iter()
            .filter(is_awaited)
            .map(|volume| volume.name.clone())
            .collect()
    }

    /// In the order of the containers, then those of image volumes.
    fn images(&self) -> Vec<String> {
        let mut images = Vec::new();
        for containers in [&self.containers, &self.init_containers, &self.ephemeral_containers] {
            images.extend(containers.iter().map(|container| container.image.clone()));
        }
        for volume in &self.volumes {
            if let Some(image) = &volume.image {
                images.push(image.reference.clone());
            }
        }
        images
    }

    fn claims(&self, pod_name: &str) -> Vec<ClaimMount> {
        let mut claims = Vec::new();
        for volume in &self.volumes {
            let claim = match &volume.persistent_volume_claim {
                Some(source) => source.claim_name.clone(),
                None if volume.ephemeral.is_some() => format!("{pod_name}-{}", volume.name),
                None => continue,
            };
            for container in self.containers.iter().chain(&self.init_containers) {
                for mount in container.volume_mounts.iter().filter(|mount| mount.name == volume.name) {
                    claims.push(ClaimMount {
                        claim: claim.clone(),
                        container: container.name.clone(),
                        path: mount.mount_path.clone(),
                    });
                }
            }
        }
        claims
    }
}

impl ContainerStatus {
    fn start_failure(&self) -> Option<StartFailure> {
        let ended = match &self.state.waiting {
            // During a back-off only the last attempt says what went wrong.
            Some(waiting) if waiting.reason == "CrashLoopBackOff" => &self.last_state.terminated,
            Some(waiting) => return start_error::of_container(&waiting.reason, &waiting.message, None),
            None => &self.state.terminated,
        };
        let ended = ended.as_ref()?;
        start_error::of_container(&ended.reason, &ended.message, ended.finished_at)
    }
}

/// The starts of `status.reason` for a pod that the kubelet has not admitted.
const REJECTION_REASONS: [&str; 8] = [
    "OutOf",
    "NodeAffinity",
    "NodePorts",
    "UnexpectedAdmissionError",
    "SysctlForbidden",
    "AppArmor",
    "TopologyAffinityError",
    "SMTAlignmentError",
];

impl PodStatus {
    fn get_rejection_reason(&self) -> Option<String> {
        let is_rejection = REJECTION_REASONS.iter().any(|prefix| self.reason.starts_with(prefix));
        is_rejection.then(|| clean(&shorten(&self.reason, 100)))
    }

    fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses)
    }

    fn find_start_failure(&self) -> Option<StartFailure> {
        let mut containers = self.containers();
        let (container, mut failure) = containers.find_map(|it| Some((it, it.start_failure()?)))?;
        let last_exit = container.last_state.terminated.as_ref();
        let last_run = last_exit.filter(|exit| !["StartError", "ContainerCannotRun"].contains(&&*exit.reason));
        let transitions = self.conditions.iter().map(|condition| condition.last_transition_time);
        failure.earliest_at = transitions.chain(last_run.map(|exit| exit.finished_at)).flatten().max();
        Some(failure)
    }

    fn scheduled_at(&self) -> Option<Timestamp> {
        let scheduled = self
            .conditions
            .iter()
            .find(|condition| condition.kind == "PodScheduled");
        scheduled?.last_transition_time
    }

    fn unready_since(&self) -> Option<Timestamp> {
        let ready = self.conditions.iter().find(|condition| condition.kind == "Ready")?;
        ready.last_transition_time.filter(|_| ready.status == "False")
    }

    fn last_start(&self) -> Option<Timestamp> {
        let running = self
            .containers()
            .filter_map(|container| container.state.running.as_ref());
        running.filter_map(|running| running.started_at).max()
    }

    /// The first container that waits, and why.
    fn waiting(&self) -> Option<String> {
        for container in self.containers() {
            if let Some(waiting) = &container.state.waiting {
                return Some(format!("{}: {}", container.name, waiting.reason));
            }
        }
        None
    }
}

impl From<PodObject> for Pod {
    fn from(object: PodObject) -> Self {
        let PodObject {
            mut metadata,
            spec,
            status,
        } = object;
        let start_failure = status.find_start_failure();
        let is_daemon = metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet");
        let pod = Self {
            rejection_reason: status.get_rejection_reason(),
            unready_since: status.unready_since().filter(|_| is_daemon),
            workload: metadata.workload(),
            node_requirements: NodeRequirements::new(
                spec.node_selector.clone(),
                spec.affinity.node_affinity.required.clone(),
            )
            .map(Box::new),
            controller_api_version: metadata
                .owner_references
                .iter()
                .find(|owner| owner.controller && !matches!(owner.api_version.as_str(), "apps/v1" | "v1" | ""))
                .map(|owner| owner.api_version.clone()),
            eviction_preference: EvictionPreference::from_annotations(&metadata.annotations),
            claims: spec.claims(&metadata.name),
            upgrade_plan: metadata.labels.remove("upgrade.cattle.io/plan"),
            static_uid: metadata.annotations.remove("kubernetes.io/config.mirror"),
            controller: metadata
                .owner_references
                .into_iter()
                .find(|owner| owner.controller)
                .map(|owner| owner.kind),
            id: PodId {
                namespace: metadata.namespace,
                name: metadata.name,
                uid: metadata.uid,
            },
            waiting: status.waiting(),
            start_failure,
            bound_at: status.scheduled_at().or(metadata.creation_timestamp),
            last_start: status.last_start(),
            awaited_volumes: spec.awaited_volumes(),
            phase: status.phase,
            terminating: metadata.deletion_timestamp.is_some(),
            host_network: spec.host_network,
            containers: spec.containers.iter().map(|container| container.name.clone()).collect(),
            images: spec.images(),
            empty_dirs: spec
                .volumes
                .iter()
                .filter(|volume| volume.empty_dir.is_some())
                .map(|volume| volume.name.clone())
                .collect(),
            inline_nfs: spec.volumes.iter().any(|volume| volume.nfs.is_some()),
        };
        if pod.finished() {
            minimize_finished_pod(pod)
        } else {
            pod
        }
    }
}

/// A node can have thousands of finished pods. They keep their identity, why they failed, and the images that their
/// controller's next pod needs.
fn minimize_finished_pod(pod: Pod) -> Pod {
    Pod {
        id: pod.id,
        static_uid: pod.static_uid,
        controller: pod.controller,
        workload: pod.workload,
        phase: pod.phase,
        terminating: pod.terminating,
        images: pod.images,
        start_failure: pod.start_failure,
        rejection_reason: pod.rejection_reason,
        bound_at: pod.bound_at,
        ..Pod::default()
    }
}

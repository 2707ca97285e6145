//! Whether the agent that left a report on a Node still lives.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::paging::each;
use crate::cluster::objects::{Metadata, NodeObject, objects};
use crate::cluster::{Api, ApiError};
use crate::model::{Node, age, is_fleet_lease};
use crate::report::publish::Summary;

pub const AGENT_PODS: &str = "/api/v1/pods?labelSelector=app.kubernetes.io%2Fname%3Dnodetend";

objects! {
    AgentPod { metadata: Metadata, spec: AgentSpec, status: AgentStatus }
    AgentSpec { node_name: String }
    AgentStatus { phase: String, container_statuses: Vec<AgentContainer> }
    AgentContainer { name: String, state: AgentState }
    AgentState { running: Option<Since>, waiting: Option<Why>, terminated: Option<Why> }
    Since { started_at: Option<Timestamp> }
    Why { reason: String }
}

/// Since when an agent's container runs, or why it does not. A pod's Ready says less: it is lost with the Node's.
type PodState = Result<Timestamp, String>;

#[derive(Default)]
pub struct Agents {
    /// By Node. `None` if they could not be listed.
    pods: Option<HashMap<String, PodState>>,
    namespaces: BTreeSet<String>,
}

/// No agent runs on any other.
pub fn is_linux(node: &NodeObject) -> bool {
    node.status.node_info.operating_system != "windows"
}

/// When the agent last wrote its conditions.
pub fn last_heard(node: &NodeObject) -> Option<Timestamp> {
    let ours = node
        .status
        .conditions
        .iter()
        .filter(|condition| condition.kind.starts_with("Nodetend"));
    ours.filter_map(|condition| condition.last_heartbeat_time).max()
}

impl Agents {
    /// Those of one Node, or of all.
    pub async fn list(api: &Api, node: Option<&str>) -> Result<Self, ApiError> {
        let on_node = node.map(|name| format!("&fieldSelector=spec.nodeName%3D{name}"));
        let path = format!("{AGENT_PODS}{}", on_node.unwrap_or_default());
        let mut pods = HashMap::<String, PodState>::new();
        let mut namespaces = BTreeSet::new();
        let listed = each(api, &path, "the agents' pods", |pod: AgentPod| {
            if pod
                .metadata
                .owner_references
                .iter()
                .any(|owner| owner.kind == "DaemonSet")
            {
                namespaces.insert(pod.metadata.namespace.clone());
            }
            let has_living_one = pods.get(&pod.spec.node_name).is_some_and(Result::is_ok);
            if !has_living_one {
                pods.insert(pod.spec.node_name.clone(), pod.state());
            }
        });
        listed.await?;
        Ok(Self {
            pods: Some(pods),
            namespaces,
        })
    }

    /// Where the agents run, and so keep their Leases, if that is not in `namespace`.
    pub fn elsewhere_than(&self, namespace: &str) -> Option<&str> {
        let other = self.namespaces.first().filter(|_| !self.namespaces.contains(namespace));
        other.map(String::as_str)
    }

    pub fn any_pod(&self) -> bool {
        self.pods.as_ref().is_some_and(|pods| !pods.is_empty())
    }

    /// Why the Node's pod runs no agent, if it has such a pod.
    pub fn pod_trouble(&self, node: &str) -> Option<String> {
        self.pods.as_ref()?.get(node)?.clone().err()
    }

    /// Why a report that was written at `written` no longer tells of the present.
    pub fn why_outdated(&self, node: &Node, summary: &Summary, written: Timestamp, now: Timestamp) -> Option<String> {
        if let Some(why) = self.why_gone(node, summary, written) {
            return Some(why);
        }
        // An agent that outlives its kubelet says so.
        let tells_of_kubelet = summary.findings.iter().any(|line| line.check.starts_with("kubelet."));
        if let Some(ready) = node.condition("Ready")
            && ready.status == "Unknown"
            && ready.since.is_none_or(|since| since > written)
            && !tells_of_kubelet
        {
            return Some("its node has fallen silent since".into());
        }
        // A heartbeat can be a fifth late, and can wait for an evaluation.
        if age(now, written) > Duration::from_secs(summary.heartbeat).saturating_mul(3) {
            return Some("it has missed its heartbeats".into());
        }
        None
    }

    fn why_gone(&self, node: &Node, summary: &Summary, written: Timestamp) -> Option<String> {
        let pod = self.pods.as_ref().map(|pods| pods.get(&node.name));
        // A pod and a host service can share a node.
        let a_pod_runs = matches!(pod, Some(Some(Ok(_))));
        if summary.stopped && !a_pod_runs {
            return Some("its host service was stopped".into());
        }
        if summary.in_pod == Some(false) {
            return None;
        }
        match pod? {
            Some(Err(why)) => Some(why.clone()),
            Some(Ok(started)) if *started > written => Some("its pod has started again and not reported yet".into()),
            // The first release does not say where it runs, and a host service has no pod.
            None if summary.in_pod == Some(true) => Some("its pod is gone".into()),
            Some(Ok(_)) | None => None,
        }
    }
}

impl AgentPod {
    fn state(&self) -> PodState {
        let name = format!("{}/{}", self.metadata.namespace, self.metadata.name);
        if self.metadata.deletion_timestamp.is_some() {
            return Err(format!("its pod {name} is being deleted"));
        }
        let mut containers = self.status.container_statuses.iter();
        let Some(AgentContainer { state, .. }) = containers.find(|container| container.name == "nodetend") else {
            return Err(format!("its pod {name} is {}", self.status.phase));
        };
        if let Some(running) = &state.running {
            return Ok(running.started_at.unwrap_or_default());
        }
        let why = state.waiting.as_ref().or(state.terminated.as_ref());
        let reason = why.map_or("no reason given", |why| &why.reason);
        Err(format!("its pod {name} does not run ({reason})"))
    }
}

/// A node writes its own report, so a compromised one must not get to put just any command before an operator.
pub fn is_own_command(command: &str, node: &str) -> bool {
    let plain = command.split(' ').all(|word| crate::text::shell(word) == word);
    let words: Vec<_> = command.split(' ').collect();
    plain
        && match words[..] {
            ["kubectl", "annotate", "--overwrite", "node", name, ref settings @ ..] => {
                name == node && settings.iter().all(|setting| setting.starts_with("nodetend.io/"))
            }
            ["kubectl", "-n", _, "delete", "lease", ref names @ ..] => names.iter().all(|name| is_fleet_lease(name)),
            _ => false,
        }
}

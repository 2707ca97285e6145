//! One node's look, from the Job's creation to its report.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::job::job;
use super::{Launch, Look};
use crate::cluster::node::fetch_pods;
use crate::cluster::objects::{List, Metadata, objects};
use crate::cluster::stored::Stored;
use crate::cluster::{Api, ApiError};
use crate::model::Node;
use crate::report::full::FullReport;
use crate::text::{clean, duration, redact, shorten};

const POLL: Duration = Duration::from_secs(1);
const MAX_LOG_BYTES: usize = 4 << 20;
/// A kubelet keeps trying after these, but seldom with another result.
const HOPELESS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerError",
    "CreateContainerConfigError",
];

objects! {
    Created { metadata: Metadata }
    LookPod { metadata: Metadata, status: LookStatus }
    LookStatus { phase: String, reason: String, message: String, container_statuses: Vec<LookContainer> }
    LookContainer { state: LookState }
    LookState { waiting: Option<Words>, terminated: Option<Words> }
    Words { reason: String, message: String }
}

pub struct Visit<'a> {
    pub api: &'a Api,
    pub launch: &'a Launch,
    pub run: &'a str,
    /// That of the Job.
    pub name: String,
    pub node: &'a Node,
}

fn quote(reason: &str, message: &str) -> String {
    let words = format!("{reason} {}", shorten(&redact(message), 400));
    clean(words.trim())
}

#[expect(clippy::needless_pass_by_value, reason = "it is made for `map_err`")]
fn words(error: ApiError) -> String {
    error.to_string()
}

impl Visit<'_> {
    /// The error says why the node could not be seen.
    pub async fn look(&self) -> Result<Look, String> {
        if self
            .node
            .condition("Ready")
            .is_none_or(|ready| ready.status == "Unknown")
        {
            return Err("its kubelet is silent, so no pod can start there".into());
        }
        let job = job(
            self.launch,
            &self.name,
            self.run,
            &self.node.name,
            self.needs_priority().await?,
        );
        let created: Created = self.api.create(&self.launch.jobs(), &job).await.map_err(words)?;
        let report = self.await_report(&created.metadata.uid).await;
        let path = format!("{}/{}", self.launch.jobs(), self.name);
        let _left_to_the_sweep = self
            .api
            .delete(&path, &json!({"propagationPolicy": "Background"}))
            .await;
        report
    }

    /// Under pressure a kubelet admits only critical pods. On a full node it would evict another pod to admit one.
    async fn needs_priority(&self) -> Result<bool, String> {
        if !["DiskPressure", "MemoryPressure", "PIDPressure"]
            .iter()
            .any(|kind| self.node.is(kind))
        {
            return Ok(false);
        }
        let pods = fetch_pods(self.api, &self.node.name).await.map_err(words)?;
        let active = pods.iter().filter(|pod| !pod.finished()).count();
        if self.node.allocatable_pods.is_none_or(|limit| active >= limit) {
            return Err("it is under pressure and has no room for a pod, so one would push another out".into());
        }
        Ok(true)
    }

    async fn await_report(&self, job_uid: &str) -> Result<Look, String> {
        let deadline = Instant::now() + self.launch.timeout;
        let mut warning = None;
        while Instant::now() < deadline {
            sleep(POLL).await;
            let pod = match self.pod().await {
                Err(error) if error.may_pass() => continue,
                pod => pod.map_err(words)?,
            };
            let Some(pod) = pod else {
                match self.last_warning(job_uid).await {
                    Some(refusal) => return Err(refusal),
                    None => continue,
                }
            };
            let state = pod.status.container_statuses.first().map(|container| &container.state);
            if let Some(waiting) = state.and_then(|state| state.waiting.as_ref())
                && HOPELESS.contains(&waiting.reason.as_str())
            {
                return Err(quote(&waiting.reason, &waiting.message));
            }
            if let Some(end) = state
                .and_then(|state| state.terminated.as_ref())
                .filter(|_| pod.status.reason.is_empty())
            {
                return self.read_report(&pod.metadata.name, end).await;
            }
            if pod.status.phase == "Failed" {
                return Err(quote(&pod.status.reason, &pod.status.message));
            }
            if pod.status.phase == "Pending" {
                warning = self.last_warning(&pod.metadata.uid).await;
            }
        }
        let warning = warning.map_or_default(|warning| format!(": {warning}"));
        Err(format!(
            "its pod gave no report within {}{warning}",
            duration(self.launch.timeout)
        ))
    }

    async fn pod(&self) -> Result<Option<LookPod>, ApiError> {
        let path = format!("{}?labelSelector=job-name%3D{}", self.launch.pods(), self.name);
        Ok(self.api.get::<List<LookPod>>(&path).await?.items.pop())
    }

    async fn last_warning(&self, uid: &str) -> Option<String> {
        let namespace = &self.launch.namespace;
        let path =
            format!("/api/v1/namespaces/{namespace}/events?fieldSelector=type%3DWarning,involvedObject.uid%3D{uid}");
        let event = self.api.get::<List<Words>>(&path).await.ok()?.items.pop()?;
        Some(quote(&event.reason, &event.message))
    }

    async fn read_report(&self, pod: &str, end: &Words) -> Result<Look, String> {
        let path = format!("{}/{pod}/log?limitBytes={MAX_LOG_BYTES}", self.launch.pods());
        let log = self
            .api
            .text(&path)
            .await
            .map_err(|error| format!("its pod's log cannot be read: {error}"))?;
        let Some(stored) = log.lines().find_map(|line| serde_json::from_str::<Stored>(line).ok()) else {
            let said = log.lines().next().unwrap_or(&end.message);
            return Err(format!(
                "its pod ended without a report; is the image this release's? {}",
                quote(&end.reason, said)
            ));
        };
        let mut full: FullReport = stored.read().map_err(|why| format!("its report is of no use: {why}"))?;
        full.report.node.clone_from(&self.node.name);
        let outlook = stored.read_outlook().unwrap_or_default();
        Ok(Look { full, outlook })
    }
}

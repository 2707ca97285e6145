//! `--launch`: looks at nodes through short-lived pods that change nothing.

mod job;
mod visit;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};
use visit::Visit;

use super::console::{remark, show_progress, unless_interrupted};
use super::paging::labelled;
use super::requests::POLL;
use super::{Invocation, Session};
use crate::cluster::objects::List;
use crate::cluster::{Api, ApiError};
use crate::model::Node;
use crate::preflight::Outlook;
use crate::report::full::FullReport;
use crate::text::count;

/// It admits privileged and critical pods on every distribution that we know.
pub const USUAL_NAMESPACE: &str = "kube-system";
const SWEEP_LIMIT: Duration = Duration::from_secs(20);

pub struct Launch {
    pub image: String,
    pub pull_secrets: Vec<String>,
    /// It has to admit privileged pods.
    pub namespace: String,
    /// The text of the config that the pods are to use.
    pub config: String,
    pub parallel: usize,
    /// For each node.
    pub timeout: Duration,
}

/// What one pod has seen.
pub struct Look {
    pub full: FullReport,
    pub outlook: Outlook,
}

/// For each node, or why there is none.
pub type Looks = BTreeMap<String, Result<Look, String>>;

impl Launch {
    /// Another command that launches in the same way.
    pub fn command(&self, typed: &Invocation, words: &[&str]) -> String {
        let mut words = [words, &["--launch", "--image", &self.image]].concat();
        if self.namespace != USUAL_NAMESPACE {
            words.extend(["--launch-namespace", &self.namespace]);
        }
        for secret in &self.pull_secrets {
            words.extend(["--image-pull-secret", secret]);
        }
        typed.command(&words)
    }

    fn jobs(&self) -> String {
        format!("/apis/batch/v1/namespaces/{}/jobs", self.namespace)
    }

    fn pods(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }
}

pub async fn look(session: &Session, launch: &Launch, nodes: Vec<Node>) -> anyhow::Result<Looks> {
    let Some(first) = nodes.first() else {
        return Ok(Looks::new());
    };
    let api = &*session.api;
    let run = format!("{:08x}", fastrand::u32(..));
    // A refusal that every node would meet is told once.
    let trial = job::job(launch, &format!("nodetend-look-{run}"), &run, &first.name, false);
    let tried = api
        .create::<IgnoredAny>(&format!("{}?dryRun=All", launch.jobs()), &trial)
        .await;
    tried.with_context(|| format!("cannot start Jobs in the namespace {}", launch.namespace))?;

    remark(&format!(
        "Looking at {} through pods in the namespace {}, {} at most at once.",
        count(nodes.len(), "node"),
        launch.namespace,
        launch.parallel
    ));
    let looks = unless_interrupted(async { Ok(visit_all(api, launch, &run, &nodes).await) }).await;
    show_progress("Removing the pods…");
    if !matches!(sweep(api, launch, &run).await, Ok(true)) {
        remark(&format!(
            "Some Jobs or pods with the label {}={run} are not gone yet. The cluster removes them by itself.",
            job::RUN_LABEL
        ));
    }
    show_progress("");
    looks
}

async fn visit_all(api: &Api, launch: &Launch, run: &str, nodes: &[Node]) -> Looks {
    let visit = async |(index, node): (usize, &Node)| {
        let name = format!("nodetend-look-{run}-{index}");
        let visit = Visit {
            api,
            launch,
            run,
            name,
            node,
        };
        (node.name.clone(), visit.look().await)
    };
    let mut visits = futures::stream::iter(nodes.iter().enumerate())
        .map(visit)
        .buffer_unordered(launch.parallel);
    let mut looks = Looks::new();
    show_progress(&format!("0 of {} seen…", nodes.len()));
    while let Some((node, look)) = visits.next().await {
        looks.insert(node, look);
        let failed = looks.values().filter(|look| look.is_err()).count();
        show_progress(&format!(
            "{} of {} seen, {failed} not reached…",
            looks.len() - failed,
            nodes.len()
        ));
    }
    looks
}

/// Returns whether nothing is left. A Job whose creation was interrupted may appear late, so this lists them again.
async fn sweep(api: &Api, launch: &Launch, run: &str) -> Result<bool, ApiError> {
    let ours = labelled(&format!("{}={run}", job::RUN_LABEL));
    let deadline = Instant::now() + SWEEP_LIMIT;
    while Instant::now() < deadline {
        sleep(POLL).await;
        let jobs: List<visit::Created> = api.get(&format!("{}?{ours}", launch.jobs())).await?;
        for job in &jobs.items {
            let path = format!("{}/{}", launch.jobs(), job.metadata.name);
            api.delete(&path, &json!({"propagationPolicy": "Background"})).await?;
        }
        let pods: List<IgnoredAny> = api.get(&format!("{}?{ours}", launch.pods())).await?;
        if jobs.items.is_empty() && pods.items.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

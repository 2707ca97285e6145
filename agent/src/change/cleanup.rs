//! Frees disk space until a goal is met, checking each thing again just before it is removed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use prost::Message;
use tokio::time::Instant;

use super::sweep::{Sweep, Tally};
use crate::clock;
use crate::cluster::{Api, node};
use crate::facts::disk::{Protection, protected};
use crate::host::disk::candidates::KnownPods;
use crate::host::grpc::{Grpc, Named};
use crate::host::{Root, containerd, cri, disk};
use crate::model::{Availability, Pod, RemovableKind, Snapshot, SpaceGoal};
use crate::sync::blocking;
use crate::text::{clean, count, list};

/// How long one list of the node's pods is relied on. The runtime, which is local, is asked far more often.
const POD_LIST_AGE: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Message)]
struct RemoveImage {
    #[prost(message, optional, tag = "1")]
    image: Option<Named>,
}

pub fn socket(snapshot: &Snapshot) -> anyhow::Result<&str> {
    match snapshot.runtime.need() {
        Ok(runtime) => Ok(&runtime.socket),
        Err(none) => Err(anyhow!("{}", none.reason())),
    }
}

/// The node's pods, listed again when the list has grown old.
struct BoundPods<'a> {
    api: &'a Api,
    node: &'a str,
    listed_at: Option<Instant>,
    pods: Vec<Pod>,
}

impl<'a> BoundPods<'a> {
    fn new(api: &'a Api, node: &'a str) -> Self {
        Self {
            api,
            node,
            listed_at: None,
            pods: Vec::new(),
        }
    }

    async fn current(&mut self) -> anyhow::Result<&[Pod]> {
        if self.listed_at.is_none_or(|time| time.elapsed() >= POD_LIST_AGE) {
            let pods = node::fetch_pods(self.api, self.node).await;
            self.pods = pods.context("listing the node's pods")?;
            self.listed_at = Some(Instant::now());
        }
        Ok(&self.pods)
    }
}

async fn measure(root: &Root, goal: &SpaceGoal) -> anyhow::Result<disk::Space> {
    let mount_point = goal.mount_point.clone();
    blocking(root.clone(), move |root| disk::measure(&root, &mount_point)).await?
}

/// The line for the history.
async fn note(
    root: &Root,
    goal: &SpaceGoal,
    before: &disk::Space,
    tally: &Tally,
    noun: &str,
) -> anyhow::Result<String> {
    let freed = before.used.minus(measure(root, goal).await?.used);
    let freed = goal.resource.show(freed.get(goal.resource));
    let removed = format!(
        "removed {}, which freed {freed} as measured",
        count(tally.removed, noun)
    );
    if tally.kept.is_empty() {
        return Ok(removed);
    }
    Ok(clean(&format!("{removed}; kept {}", list(&tally.kept))))
}

/// Runs one part of a sweep off the loop's thread.
async fn advance(
    sweep: Sweep,
    part: impl FnOnce(&mut Sweep) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<Sweep> {
    blocking(sweep, |mut sweep| part(&mut sweep).map(|()| sweep)).await?
}

/// Dropping the future stops the deletion at the next file.
///
/// A pod that arrives after the pods were listed is safe too: its directories are newer than `snapshot`.
pub async fn files(
    root: &Root,
    api: &Api,
    snapshot: &Snapshot,
    paths: &[(RemovableKind, String)],
    goal: &SpaceGoal,
) -> anyhow::Result<String> {
    let before = measure(root, goal).await?;
    let has_remains = paths
        .iter()
        .any(|(kind, _)| matches!(kind, RemovableKind::PodRemains(_)));
    let mut bound = BoundPods::new(api, &snapshot.node_name);
    let mut known_pods = async || -> anyhow::Result<Option<KnownPods>> {
        // Rotated logs can go even while the runtime is down.
        if !has_remains {
            return Ok(None);
        }
        let pods = bound.current().await?;
        let grpc = connect(root, snapshot).await?;
        let sandboxes = cri::sandboxes(&grpc).await.context("listing sandboxes")?;
        Ok(Some(KnownPods::new(pods, &sandboxes)))
    };

    let (mut sweep, _stop_on_drop) = Sweep::new(root, snapshot, goal);
    let paths = paths.to_vec();
    let known = known_pods().await?;
    sweep = advance(sweep, move |sweep| sweep.select(&paths, known.as_ref())).await?;
    while !sweep.finished() {
        let known = known_pods().await?;
        sweep = advance(sweep, move |sweep| sweep.round(known.as_ref())).await?;
    }
    note(root, goal, &before, &sweep.tally, "path").await
}

async fn connect(root: &Root, snapshot: &Snapshot) -> anyhow::Result<Grpc> {
    cri::connect(root, socket(snapshot)?).await
}

/// containerd removes an image even if it is in use or pinned, so every guard has to be here.
pub async fn images(
    root: &Root,
    api: &Api,
    snapshot: &Snapshot,
    images: &[(String, String)],
    goal: &SpaceGoal,
) -> anyhow::Result<String> {
    let before = measure(root, goal).await?;
    let mut bound = BoundPods::new(api, &snapshot.node_name);
    let mut tally = Tally::default();
    for (id, name) in images {
        if goal.met_by(measure(root, goal).await?.available) {
            break;
        }
        let grpc = connect(root, snapshot).await?;
        let earlier = snapshot.runtime.seen().map(Arc::as_ref);
        // The registry is queried first: that can take seconds, in which a pod may start to use the image.
        let planned = earlier.and_then(|runtime| Some((runtime, runtime.images.iter().find(|image| image.id == *id)?)));
        let Some((earlier_runtime, planned)) = planned else {
            continue;
        };
        let availability = containerd::registry::query_availability(root, earlier_runtime, planned).await;
        let pods = bound.current().await?;
        let runtime = cri::read(&grpc, socket(snapshot)?, earlier).await;
        let mut runtime = runtime.context("listing images and containers")?;
        // The node may have changed its runtime since the plan was made.
        if runtime.name != "containerd" {
            tally.keep(name, Protection::NotFromRegistry);
            continue;
        }
        runtime.images.retain(|image| image.id == *id);
        let provenance = containerd::add_provenance(&grpc, &mut runtime.images).await;
        provenance.context("asking containerd where an image came from")?;
        let Some(image) = runtime.images.first() else {
            continue;
        };
        if let Some(why) = protected(image, &runtime.references(pods), &snapshot.config.disk, clock::now()) {
            tally.keep(name, why);
            continue;
        }
        if image.names != planned.names {
            tally.keep(name, "its names have changed since its registry was queried");
            continue;
        }
        if availability != Availability::Available {
            tally.keep(name, availability);
            // Each further query could take its whole timeout. The next plan leaves that registry's images out.
            if availability == Availability::Unreachable {
                break;
            }
            continue;
        }
        let request = RemoveImage {
            image: Some(Named { name: id.clone() }),
        };
        match grpc
            .call_mutating("/runtime.v1.ImageService/RemoveImage", request)
            .await
        {
            Ok(()) => tally.removed += 1,
            Err(status) => tally.keep(name, status.message()),
        }
    }
    note(root, goal, &before, &tally, "image").await
}

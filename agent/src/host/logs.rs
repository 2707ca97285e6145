//! The tails of container logs on this node.

use std::io::{Read, Seek, SeekFrom};

use anyhow::Context;

use super::Root;
use crate::model::{Container, NoVerdict, PodId, ProvisionerLog, Runtime, Snapshot, image_key};
use crate::parse::{claim_errors, provisioner};

const TAIL_BYTES: u64 = 64 * 1024;

pub fn logs_dir(snapshot: &Snapshot) -> &str {
    snapshot
        .settings()
        .map_or("/var/log/pods", |settings| &settings.pod_logs_dir)
}

fn pod_of<'a>(snapshot: &'a Snapshot, container: &Container) -> anyhow::Result<&'a PodId> {
    let runtime = snapshot.runtime.seen();
    let sandbox = runtime.and_then(|runtime| runtime.sandbox(&container.sandbox));
    Ok(&sandbox.context("its sandbox is gone")?.pod)
}

pub fn tail(root: &Root, snapshot: &Snapshot, container: &Container) -> anyhow::Result<String> {
    let PodId { namespace, name, uid } = pod_of(snapshot, container)?;
    let path = format!(
        "{}/{namespace}_{name}_{uid}/{}/{}.log",
        logs_dir(snapshot),
        container.name,
        container.attempt
    );
    match read_tail(root, &path) {
        // The container has not started yet, or its log is being rotated.
        Err(error) if super::root::missing(&error) => Ok(String::new()),
        tail => tail.with_context(|| format!("cannot read {path}")),
    }
}

fn read_tail(root: &Root, path: &str) -> std::io::Result<String> {
    let mut file = std::fs::File::open(root.locate(path)?)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut tail = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).into_owned())
}

pub fn provisioners(root: &Root, snapshot: &Snapshot) -> Result<Vec<ProvisionerLog>, NoVerdict> {
    let runtime = snapshot.runtime.need()?;
    let mut images: Vec<_> = runtime.images.iter().collect();
    images.retain(|image| image.names.iter().any(|name| provisioner::is_provisioner(name)));
    if images.is_empty() {
        return Ok(Vec::new());
    }
    let mut logs = Vec::new();
    for container in &runtime.containers {
        let references = container.image_refs.iter().map(|name| image_key(name)).collect();
        let Some(image) = images.iter().find(|image| image.is_among(&references)) else {
            continue;
        };
        let pod_is_ready = runtime.sandbox(&container.sandbox).is_some_and(|sandbox| sandbox.ready);
        // Between two crashes the last attempt has the evidence, although it does not run.
        if pod_is_ready && is_last_attempt(runtime, container) {
            let tail = tail(root, snapshot, container)?;
            logs.push(ProvisionerLog {
                pod: pod_of(snapshot, container)?.clone(),
                container: container.name.clone(),
                image: image.name().into(),
                faults: provisioner::faults(&tail),
                claim_errors: claim_errors::parse(&tail),
            });
        }
    }
    Ok(logs)
}

fn is_last_attempt(runtime: &Runtime, container: &Container) -> bool {
    !runtime.containers.iter().any(|other| {
        other.sandbox == container.sandbox && other.name == container.name && other.attempt > container.attempt
    })
}

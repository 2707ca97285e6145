//! Runs the costly scan of what fills a disk in the background, and shares its result between readings.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::{Notify, oneshot};

use super::{Scope, usage};
use crate::host::containerd::store_usage::{self, StoreUsage};
use crate::host::{Root, cri};
use crate::model::{FileSystem, NoVerdict, Observed, Resource, Size, Snapshot, Usage, age};
use crate::parse::mountinfo::MountEntry;

const MAX_AGE: Duration = Duration::from_mins(10);

struct Finished {
    usage: Result<Usage, NoVerdict>,
    took: Duration,
}

#[derive(Default)]
struct Scan {
    running: Option<oneshot::Receiver<Finished>>,
    last: Option<Result<Usage, NoVerdict>>,
    /// Scans take at most a fifth of the time.
    not_before: Option<Instant>,
    /// The images that were unused when the last scan started.
    unused_image_ids: Vec<String>,
}

#[derive(Default)]
pub struct Scanner {
    scans: HashMap<String, Scan>,
}

pub struct Job {
    pub root: Root,
    pub table: Arc<Vec<MountEntry>>,
    pub snapshot: Arc<Snapshot>,
    pub image_dir: String,
    pub finished: Arc<Notify>,
}

/// Whether more than 1% of the capacity has gone from `before` to `after`.
fn shrank(fs: &FileSystem, before: Size, after: Size) -> bool {
    Resource::BOTH
        .into_iter()
        .any(|resource| before.minus(after).get(resource) > fs.capacity.get(resource) / 100)
}

fn total(usage: &Usage) -> Size {
    usage.entries.iter().map(|entry| entry.size).sum()
}

impl Scan {
    fn is_due(&self, fs: &FileSystem, snapshot: &Snapshot) -> bool {
        if self.not_before.is_some_and(|time| Instant::now() < time) {
            return false;
        }
        let Some(Ok(usage)) = &self.last else {
            return true;
        };
        // An image that comes into use or out of it changes the result, though not the used space.
        let max_age = if fs.has_role("imagefs") && self.unused_image_ids != list_unused_image_ids(snapshot) {
            *snapshot.config.timing.poll
        } else {
            MAX_AGE
        };
        let old = age(Timestamp::now(), usage.measured_at) >= max_age;
        old || shrank(fs, total(usage), fs.used) || shrank(fs, fs.used, total(usage))
    }
}

impl Scanner {
    /// The next shortage may have the same size and another cause.
    pub fn forget(&mut self, mount_point: &str) {
        if let Some(scan) = self.scans.get_mut(mount_point) {
            scan.last = None;
        }
    }

    /// Starts a scan if the last no longer fits, and waits up to `patience` for it.
    pub async fn usage(&mut self, fs: &FileSystem, job: Job, patience: Duration) -> Observed<Usage> {
        let scan = self.scans.entry(fs.mount_point.clone()).or_default();
        // Only the call that starts a scan waits for it.
        let mut wait = Duration::ZERO;
        if scan.running.is_none() && scan.is_due(fs, &job.snapshot) {
            scan.unused_image_ids = list_unused_image_ids(&job.snapshot);
            scan.running = Some(start(fs.mount_point.clone(), job).await);
            wait = patience;
        }
        if let Some(running) = &mut scan.running
            && let Ok(result) = tokio::time::timeout(wait, running).await
        {
            let finished = result.unwrap_or_else(|_| Finished {
                usage: Err(NoVerdict::Unknown("the scan could not start".into())),
                took: MAX_AGE,
            });
            scan.running = None;
            scan.last = Some(finished.usage.clone());
            scan.not_before = Some(Instant::now() + finished.took * 4);
            return finished.usage.into();
        }
        let measuring = Observed::Failed("what fills the disk is being measured".into());
        match &scan.last {
            // After something was freed, the old figures would blame what is gone.
            Some(Ok(usage)) if shrank(fs, total(usage), fs.used) => measuring,
            Some(last) => last.clone().into(),
            None => measuring,
        }
    }
}

async fn measure_store(job: &Job) -> Option<StoreUsage> {
    let runtime = job.snapshot.runtime.seen()?;
    if runtime.name != "containerd" {
        return None;
    }
    let grpc = cri::connect(&job.root, &runtime.socket).await.ok()?;
    store_usage::measure_store(&grpc, runtime).await.ok()
}

fn list_unused_image_ids(snapshot: &Snapshot) -> Vec<String> {
    let images = snapshot.runtime.seen().map(|runtime| runtime.unused_images());
    images.into_iter().flatten().map(|image| image.id.clone()).collect()
}

async fn start(mount_point: String, job: Job) -> oneshot::Receiver<Finished> {
    let timeout = *job.snapshot.config.timing.source_deadline * 2;
    let store = tokio::time::timeout(timeout, measure_store(&job)).await.ok().flatten();
    let (sender, receiver) = oneshot::channel();
    let scan = move || {
        let began = Instant::now();
        let scope = Scope {
            root: &job.root,
            table: &job.table,
            mount_point: &mount_point,
        };
        let limit = *job.snapshot.config.disk.scan_time;
        let usage = usage::attribute(&scope, &job.snapshot, &job.image_dir, store.as_ref(), limit);
        let _nobody_waits = sender.send(Finished {
            usage: usage.map_err(NoVerdict::from),
            took: began.elapsed(),
        });
        job.finished.notify_one();
    };
    // If the thread does not start, the receiver sees its sender dropped.
    let _detached = std::thread::Builder::new().name("disk-scan".into()).spawn(scan);
    receiver
}

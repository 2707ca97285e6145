//! Caches whether unused images can be pulled again, so that a slow registry delays no reading of the disks.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::engine::Context;
use crate::host::Root;
use crate::host::containerd::registry;
use crate::model::{Availability, Image, Runtime};
use crate::sync::spawn;

/// A result is reused for this many periods of `timing.poll`. A clean-up queries again before each removal.
const TTL_POLLS: u32 = 5;
/// Images that are left after this time are queried in the next batch.
const BATCH_TIMEOUT: Duration = Duration::from_secs(30);

/// By image ID.
type Results = HashMap<String, (Instant, Availability)>;

#[derive(Default)]
pub struct AvailabilityCache {
    results: Rc<RefCell<Results>>,
    task: Option<JoinHandle<()>>,
}

impl AvailabilityCache {
    /// Sets `availability` on those images of `runtime` that are among `candidates`, and queries what is missing or
    /// expired. A single `check` waits for that; the agent's trigger fires when it is done.
    pub async fn annotate_images(&mut self, context: &Context, runtime: &mut Runtime, mut candidates: Vec<Image>) {
        let ids: HashSet<_> = candidates.iter().map(|image| image.id.clone()).collect();
        self.results.borrow_mut().retain(|id, _| ids.contains(id));
        let ttl = *context.config().timing.poll * TTL_POLLS;
        let get_query_time = |image: &Image| self.results.borrow().get(&image.id).map(|(time, _)| *time);
        candidates.retain(|image| get_query_time(image).is_none_or(|time| time.elapsed() >= ttl));
        candidates.sort_by_cached_key(get_query_time);
        if !candidates.is_empty() && self.task.as_ref().is_none_or(JoinHandle::is_finished) {
            let query = query_batch(context.root.clone(), runtime.clone(), candidates, self.results.clone());
            if context.is_watching() {
                let trigger = Arc::clone(&context.trigger);
                self.task = Some(spawn(async move {
                    query.await;
                    trigger.notify_one();
                }));
            } else {
                Box::pin(query).await;
            }
        }
        let results = self.results.borrow();
        for image in &mut runtime.images {
            image.availability = results.get(&image.id).map(|(_, availability)| *availability);
        }
    }
}

/// Stores the results together, so that the clean-up plan changes once.
async fn query_batch(root: Root, runtime: Runtime, images: Vec<Image>, results: Rc<RefCell<Results>>) {
    let started_at = Instant::now();
    let mut unreachable_hosts = HashSet::new();
    let mut batch = Vec::new();
    for image in images.iter().take_while(|_| started_at.elapsed() < BATCH_TIMEOUT) {
        let host = registry::get_host(image.name());
        let availability = if unreachable_hosts.contains(host) {
            Availability::Unreachable
        } else {
            registry::query_availability(&root, &runtime, image).await
        };
        if availability == Availability::Unreachable {
            unreachable_hosts.insert(host);
        }
        batch.push((image.id.clone(), (Instant::now(), availability)));
    }
    results.borrow_mut().extend(batch);
}

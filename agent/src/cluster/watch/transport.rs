//! Carries the requests of kube's watcher.
//!
//! They go through `Api`, so that a watch resumes with fresh credentials and no request waits for ever. And the watcher
//! does not say when it has resumed, which only its requests show.
//!
//! The watcher would hold a whole list response in memory. So it gets an empty list with the right `resourceVersion`,
//! and the objects are streamed into `ListedItems`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::kinds::Kind;
use crate::cluster::list::{Consistency, fetch_list};
use crate::cluster::{Api, ApiError};
use crate::sync::lock;

/// A cluster in which anything changes sends a bookmark every minute. Longer silence is an idle cluster or a frozen API
/// server, and the watcher finds out which by opening the watch again. It does so five seconds after this time.
pub const QUIET_SECONDS: u32 = 65;
/// How long the API server is asked to keep a watch open. The watcher would ask for only `QUIET_SECONDS`.
const LIFETIME_SECONDS: std::ops::Range<u32> = 1800..3600;
/// When an API server restarts, all of its watches end at once. The jitter of this pause spreads their return.
pub const FIRST_PAUSE: Duration = Duration::from_secs(2);

/// Why a watch has just been opened.
#[derive(Clone, Copy, PartialEq)]
pub enum Opened {
    /// After a list, or after a request that failed.
    First,
    AfterSilence,
    AfterItEnded,
}

pub fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64())
}

/// The objects of the last complete list, each with its UID.
pub type ListedItems<K> = Arc<Mutex<Vec<(String, <K as Kind>::Item)>>>;

#[derive(Clone)]
struct Transport<K: Kind> {
    api: Arc<Api>,
    list_path: String,
    listed_items: ListedItems<K>,
    opened: UnboundedSender<Opened>,
    /// If the last request opened a watch: when that watch last sent anything.
    last_heard: Arc<Mutex<Option<Instant>>>,
}

pub fn client<K: Kind>(
    api: Arc<Api>,
    list_path: String,
    listed_items: ListedItems<K>,
    opened: UnboundedSender<Opened>,
) -> kube::Client {
    let transport = Transport::<K> {
        api,
        list_path,
        listed_items,
        opened,
        last_heard: Arc::default(),
    };
    let service = tower::service_fn(move |request: Request<Body>| {
        let transport = transport.clone();
        async move {
            let response = transport.get(request.uri().to_string()).await?;
            let note_activity = move |frame| {
                if let Some(last_heard) = lock(&transport.last_heard).as_mut() {
                    *last_heard = Instant::now();
                }
                frame
            };
            Ok::<_, ApiError>(response.map(|body| body.map_frame(note_activity)))
        }
    });
    kube::Client::new(service, "default")
}

impl<K: Kind> Transport<K> {
    async fn get(&self, path: String) -> Result<Response<Body>, ApiError> {
        let last_heard = lock(&self.last_heard).take();
        let asked_lifetime = format!("timeoutSeconds={QUIET_SECONDS}");
        let is_watch = path.contains(&asked_lifetime);
        if !is_watch {
            let convert = |object: K| Some((object.metadata().uid.clone(), object.into()));
            let listing = fetch_list(&self.api, &self.list_path, Consistency::Cached, convert).await?;
            *lock(&self.listed_items) = listing.items;
            let empty_list = json!({"metadata": {"resourceVersion": listing.resource_version}, "items": []});
            return Ok(Response::new(Body::from(empty_list.to_string().into_bytes())));
        }
        let why = match last_heard {
            None => Opened::First,
            Some(time) if time.elapsed().as_secs() >= QUIET_SECONDS.into() => Opened::AfterSilence,
            Some(_) => Opened::AfterItEnded,
        };
        if why == Opened::AfterItEnded {
            tokio::time::sleep(jittered(FIRST_PAUSE)).await;
        }
        let lifetime = format!("timeoutSeconds={}", fastrand::u32(LIFETIME_SECONDS));
        let response = self.api.response(&path.replace(&asked_lifetime, &lifetime)).await?;
        if response.status().is_success() {
            *lock(&self.last_heard) = Some(Instant::now());
            let _nobody_listens = self.opened.send(why);
        }
        Ok(response)
    }
}

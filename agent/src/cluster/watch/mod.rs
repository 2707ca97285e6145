//! Keeps the agent's own Node and its pods current, with one watch for each.

mod kinds;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::Resource;
use kinds::{Kind, Slim};
use kube::runtime::watcher::{self, Error, Event, watcher};
use tokio::sync::mpsc;
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{Instant, sleep, sleep_until};
use transport::{FIRST_PAUSE, ListedItems, Opened, QUIET_SECONDS, jittered};

use crate::cluster::list::check_item_count;
use crate::cluster::node::{OwnNode, observed};
use crate::cluster::objects::{NodeObject, PodObject};
use crate::cluster::{Api, ApiError};
use crate::model::NoVerdict;
use crate::sort;
use crate::sync::{lock, spawn};

const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// After this long without a failure, the pauses start small again.
const RECOVERED_AFTER: Duration = Duration::from_mins(1);
/// A resumed watch first sends what was missed, or says that it cannot. Until then the objects may be out of date.
const CATCH_UP: Duration = Duration::from_secs(1);
/// A list that exceeds a limit is expensive for the API server, and does not shrink quickly.
const OVERSIZED_LIST_BACKOFF: Duration = Duration::from_mins(3);

/// While a watch is not known to work, its objects are unknown. The watches end with the last receiver.
pub fn start(api: &Arc<Api>, node_name: &str) -> Receiver<OwnNode> {
    let own = Sender::new(OwnNode::default());
    let receiver = own.subscribe();
    let nodes = Follower::<NodeObject>::new(api, node_name, &own);
    let pods = Follower::<PodObject>::new(api, node_name, &own);
    spawn(async move {
        tokio::select! {
            () = nodes.run() => {}
            () = pods.run() => {}
            () = own.closed() => {}
        }
    });
    receiver
}

struct Follower<K: Kind> {
    api: Arc<Api>,
    node_name: String,
    own: Sender<OwnNode>,
    /// Sorted, with the item of each at the same position.
    uids: Vec<String>,
    items: Arc<Vec<K::Item>>,
    listed_items: ListedItems<K>,
    /// Whether `own` shows a failure in place of `items`.
    failed: bool,
    caught_up_at: Option<Instant>,
    pause: Duration,
    last_failure: Instant,
}

impl<K: Kind> Follower<K> {
    fn new(api: &Arc<Api>, node_name: &str, own: &Sender<OwnNode>) -> Self {
        Self {
            api: api.clone(),
            node_name: node_name.into(),
            own: own.clone(),
            uids: Vec::new(),
            items: Arc::default(),
            listed_items: Arc::default(),
            failed: false,
            caught_up_at: None,
            pause: FIRST_PAUSE,
            last_failure: Instant::now(),
        }
    }

    async fn run(mut self) {
        loop {
            self.list_and_watch().await;
        }
    }

    /// Returns when only a new list can make the objects right again.
    async fn list_and_watch(&mut self) {
        let (opened, mut openings) = mpsc::unbounded_channel();
        let list_path = format!(
            "/api/v1/{}?fieldSelector={}%3D{}",
            K::Full::URL_PATH_SEGMENT,
            K::SELECTOR,
            self.node_name
        );
        let client = transport::client::<K>(self.api.clone(), list_path.clone(), self.listed_items.clone(), opened);
        let objects = kube::Api::<Slim<K>>::all(client);
        let config = watcher::Config {
            field_selector: Some(format!("{}={}", K::SELECTOR, self.node_name)),
            timeout: Some(QUIET_SECONDS),
            ..watcher::Config::default()
        };
        let mut events = watcher(objects, config).boxed();
        loop {
            let caught_up = sleep_until(self.caught_up_at.unwrap_or_else(Instant::now));
            tokio::select! {
                // An opening is handled before the events that it brings.
                biased;
                Some(why) = openings.recv() => self.note_opening(why).await,
                Some(event) = events.next() => match event {
                    Ok(event) => {
                        self.apply(event);
                        if let Err(error) = check_item_count(self.uids.len(), &list_path) {
                            return self.discard_items(error).await;
                        }
                    }
                    Err(error) => {
                        while openings.try_recv().is_ok() {}
                        let resumable = can_resume(&error);
                        self.recover(error).await;
                        if !resumable {
                            return;
                        }
                    }
                },
                () = caught_up, if self.caught_up_at.is_some() => self.publish_items(),
            }
        }
    }

    async fn note_opening(&mut self, why: Opened) {
        let version_is_current = why == Opened::AfterSilence && self.own.borrow().api_version.seen().is_some();
        if K::ASKS_VERSION && !version_is_current {
            let version = observed(self.api.version().await);
            self.update(|own| own.api_version = version);
        }
        if self.failed {
            self.caught_up_at = Some(Instant::now() + CATCH_UP);
        }
    }

    fn apply(&mut self, event: Event<Slim<K>>) {
        match event {
            // The transport passes the listed objects through `listed_items`.
            Event::Init | Event::InitApply(_) => {}
            Event::InitDone => {
                let mut listed = std::mem::take(&mut *lock(&self.listed_items));
                sort::by(&mut listed, |a, b| a.0.cmp(&b.0));
                let items;
                (self.uids, items) = listed.into_iter().unzip();
                self.items = Arc::new(items);
                self.publish_items();
            }
            Event::Apply(object) => match self.uids.binary_search(&object.uid) {
                Ok(place) if self.items[place] == object.item => {}
                Ok(place) => self.edit(|items| items[place] = object.item),
                Err(place) => {
                    self.uids.insert(place, object.uid);
                    self.edit(|items| items.insert(place, object.item));
                }
            },
            Event::Delete(object) => {
                if let Ok(place) = self.uids.binary_search(&object.uid) {
                    self.uids.remove(place);
                    self.edit(|items| drop(items.remove(place)));
                }
            }
        }
    }

    /// The items are copied only if a snapshot still holds them, so once in a round and not once for each event.
    fn edit(&mut self, change: impl FnOnce(&mut Vec<K::Item>)) {
        if self.failed {
            change(Arc::make_mut(&mut self.items));
            return;
        }
        self.own.send_modify(|own| {
            // No receiver sees this step, in which `own` lets go of them.
            K::store(Ok(Arc::default()), &self.node_name, own);
            change(Arc::make_mut(&mut self.items));
            K::store(Ok(self.items.clone()), &self.node_name, own);
        });
    }

    async fn recover(&mut self, error: Error) {
        self.caught_up_at = None;
        // The connection broke. The watcher opens another, and fails there if the API server is gone.
        if matches!(error, Error::WatchFailed(kube::Error::ReadEvents(_))) {
            return;
        }
        let error = api_error(error);
        // The API server no longer has the changes since our last event, which is usual after its restart.
        if error.code() == Some(410) {
            sleep(jittered(FIRST_PAUSE / 2)).await;
            return;
        }
        if matches!(error, ApiError::TooLarge(_)) {
            return self.discard_items(error).await;
        }
        self.publish_failure(error);
        if self.last_failure.elapsed() > RECOVERED_AFTER {
            self.pause = FIRST_PAUSE;
        }
        self.last_failure = Instant::now();
        sleep(jittered(self.pause)).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
    }

    /// Publishes `error`, which names an exceeded limit, frees the items, and waits before the next list.
    async fn discard_items(&mut self, error: ApiError) {
        self.caught_up_at = None;
        self.publish_failure(error);
        self.uids = Vec::new();
        self.items = Arc::default();
        sleep(jittered(OVERSIZED_LIST_BACKOFF)).await;
    }

    fn publish_items(&mut self) {
        self.failed = false;
        self.caught_up_at = None;
        self.update(|own| K::store(Ok(self.items.clone()), &self.node_name, own));
    }

    fn publish_failure(&mut self, error: ApiError) {
        self.failed = true;
        let why = NoVerdict::from(error);
        self.update(|own| {
            if K::ASKS_VERSION {
                own.api_version = Err(why.clone()).into();
            }
            K::store(Err(why), &self.node_name, own);
        });
    }

    /// Receivers hear only of real changes.
    fn update(&self, change: impl FnOnce(&mut OwnNode)) {
        self.own.send_if_modified(|own| {
            let before = own.clone();
            change(own);
            *own != before
        });
    }
}

/// The watcher would go on after an event that it cannot parse, and retry for ever a position that the server refuses.
fn can_resume(error: &Error) -> bool {
    match error {
        Error::WatchStartFailed(kube::Error::Api(status)) => ![410, 504].contains(&status.code),
        Error::WatchStartFailed(_) | Error::WatchFailed(kube::Error::ReadEvents(_)) => true,
        _ => false,
    }
}

fn api_error(error: Error) -> ApiError {
    let cause = match error {
        Error::InitialListFailed(cause) | Error::WatchStartFailed(cause) | Error::WatchFailed(cause) => cause,
        Error::WatchError(status) => kube::Error::Api(status),
        Error::NoResourceVersion => return ApiError::Unreachable(error.to_string()),
    };
    if let kube::Error::Service(inner) = &cause
        && let Some(ours) = inner.downcast_ref::<ApiError>()
    {
        return ours.clone();
    }
    cause.into()
}

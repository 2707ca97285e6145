//! The watches of the Node and its pods, against the fake API and with a paused clock.

use std::sync::Mutex;
use std::time::Duration;

use nodetend::cluster::node::OwnNode;
use nodetend::cluster::watch;
use nodetend::sync::lock;
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;
use tokio::task::LocalSet;
use tokio::time::sleep;

use crate::fake_api::{self, Call, Health, Kind, Server, Shared, parameter};

fn object(name: &str) -> Value {
    json!({"metadata": {"name": name, "uid": name}, "spec": {"nodeName": "n1"}})
}

impl Server {
    /// As the real server writes them: whole objects in which only the position is filled in.
    fn send_bookmarks(&mut self) {
        self.position += 1;
        let metadata = json!({"resourceVersion": self.position.to_string(), "creationTimestamp": null});
        let pod = json!({"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": {"containers": null}});
        let node = json!({"kind": "Node", "apiVersion": "v1", "metadata": metadata, "spec": {}});
        self.send(Kind::Pod, &json!({"type": "BOOKMARK", "object": pod}));
        self.send(Kind::Node, &json!({"type": "BOOKMARK", "object": node}));
    }

    fn lists(&self) -> usize {
        let is_list = |call: &&Call| call.path.starts_with("/api") && !call.path.contains("watch=true");
        self.calls.iter().filter(is_list).count()
    }
}

fn pod_names(own: &Receiver<OwnNode>) -> Option<Vec<String>> {
    Some(
        own.borrow()
            .pods
            .seen()?
            .iter()
            .map(|pod| pod.id.name.clone())
            .collect(),
    )
}

/// Runs a test once both watches are open, with the pod "web" listed.
async fn with_watches(test: impl AsyncFnOnce(&Mutex<Server>, &mut Receiver<OwnNode>)) {
    let server = Shared::default();
    lock(&server).position = 8;
    lock(&server).put(Kind::Node, object("n1"));
    lock(&server).put(Kind::Pod, object("web"));
    let run = async {
        let api = fake_api::connect(&server, "n1");
        let mut own = watch::start(&api, "n1");
        sleep(Duration::from_secs(1)).await;
        assert_eq!(pod_names(&own).unwrap(), ["web"]);
        assert_eq!(own.borrow_and_update().node.seen().unwrap().name, "n1");
        assert_eq!(lock(&server).lists(), 2);
        for Call { path, .. } in std::mem::take(&mut lock(&server).calls) {
            assert!(
                path == "/version" || path.contains("%3Dn1"),
                "{path} is for more than one node"
            );
            if path.contains("watch=true") {
                assert!(parameter(&path, "timeoutSeconds") >= 1800, "{path}");
            }
        }
        test(&server, &mut own).await;
    };
    LocalSet::new().run_until(run).await;
}

#[tokio::test(start_paused = true)]
async fn bookmarks_cause_no_request_and_no_wake() {
    with_watches(async |server, own| {
        for _ in 0..20 {
            sleep(Duration::from_secs(62)).await;
            lock(server).send_bookmarks();
        }
        assert_eq!(lock(server).calls.len(), 0);
        assert!(!own.has_changed().unwrap());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn pods_come_and_go() {
    with_watches(async |server, own| {
        lock(server).put(Kind::Pod, object("db"));
        own.changed().await.unwrap();
        assert_eq!(pod_names(own).unwrap(), ["db", "web"]);
        lock(server).delete(Kind::Pod, "web");
        own.changed().await.unwrap();
        assert_eq!(pod_names(own).unwrap(), ["db"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_cluster_stays_known_and_is_not_listed_again() {
    with_watches(async |server, own| {
        sleep(Duration::from_secs(700)).await;
        assert!(!own.has_changed().unwrap());
        assert_eq!(lock(server).lists(), 0);
        assert_eq!(lock(server).calls.len(), 2 * 10);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_frozen_server_makes_everything_unknown_within_85_seconds() {
    with_watches(async |server, own| {
        lock(server).health = Health::Frozen;
        sleep(Duration::from_secs(85)).await;
        assert_eq!(
            *own.borrow(),
            OwnNode::unknown("cannot reach the API server: no answer within 15 s")
        );
        lock(server).health = Health::Up;
        sleep(Duration::from_secs(30)).await;
        assert_eq!(pod_names(own).unwrap(), ["web"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_the_watches_resume_from_the_last_bookmark() {
    with_watches(async |server, own| {
        lock(server).send_bookmarks();
        lock(server).stop();
        sleep(Duration::from_secs(4)).await;
        assert!(own.borrow().node.is_failed() && own.borrow().pods.is_failed());
        sleep(Duration::from_mins(5)).await;
        let attempts = lock(server).calls.len();
        assert!(attempts <= 2 * 35, "{attempts} requests to a stopped server");

        lock(server).oldest_position = 11;
        lock(server).health = Health::Up;
        sleep(Duration::from_secs(32)).await;
        assert_eq!(pod_names(own).unwrap(), ["web"]);
        assert_eq!(own.borrow().api_version.seen().unwrap(), "v1.34.11");
        assert_eq!(lock(server).lists(), 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn if_the_server_cannot_resume_the_old_pods_never_pass_for_current() {
    with_watches(async |server, own| {
        lock(server).stop();
        own.wait_for(|own| own.pods.is_failed()).await.unwrap();
        lock(server).delete(Kind::Pod, "web");
        lock(server).put(Kind::Pod, object("db"));
        lock(server).position = 20;
        lock(server).oldest_position = 20;
        lock(server).health = Health::Up;
        own.wait_for(|own| own.pods.seen().is_some()).await.unwrap();
        assert_eq!(pod_names(own).unwrap(), ["db"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_event_that_cannot_be_parsed_is_not_skipped() {
    with_watches(async |server, own| {
        lock(server).send(Kind::Pod, &json!({"type": "ADDED", "object": {"metadata": 7}}));
        sleep(Duration::from_millis(100)).await;
        assert_eq!(pod_names(own), None);
        lock(server).put(Kind::Pod, object("db"));
        sleep(Duration::from_secs(5)).await;
        assert_eq!(pod_names(own).unwrap(), ["db", "web"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_change_of_a_pod_leaves_an_earlier_reading_as_it_was_and_no_change_wakes_nobody() {
    with_watches(async |server, own| {
        let earlier = own.borrow().pods.seen().cloned().unwrap();
        lock(server).put(Kind::Pod, object("web"));
        sleep(Duration::from_secs(1)).await;
        assert!(!own.has_changed().unwrap());

        let mut running = object("web");
        running["status"] = json!({"phase": "Running"});
        lock(server).put(Kind::Pod, running);
        own.changed().await.unwrap();
        assert_eq!(own.borrow().pods.seen().unwrap()[0].phase, "Running");
        assert_eq!(pod_names(own).unwrap(), ["web"]);
        assert_ne!(earlier[0].phase, "Running");
    })
    .await;
}

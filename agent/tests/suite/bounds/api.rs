use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream;
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use nodetend::cluster::list::{Consistency, MAX_ITEMS, fetch_list};
use nodetend::cluster::node::fetch_pods;
use nodetend::cluster::{Api, ApiError, Credentials, leases, watch};
use nodetend::sync::lock;
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::task::LocalSet;
use tokio::time::sleep;

use crate::fake_api::{self, Kind, Shared};
use crate::fixture::seeded;

type Chunks = Box<dyn Iterator<Item = Vec<u8>> + Send>;

/// An API whose response to each path is the chunks that `build_body` returns, produced only as they are read.
fn connect_to_chunks(build_body: impl Fn(String) -> Chunks + Send + 'static) -> Api {
    let service = tower::service_fn(move |request: Request<kube::client::Body>| {
        let chunks = build_body(request.uri().to_string());
        let frames = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::from(chunk))));
        std::future::ready(Ok::<_, Infallible>(Response::new(StreamBody::new(stream::iter(
            frames,
        )))))
    });
    Api::new(Credentials::Client(kube::Client::new(service, "default")))
}

/// Lists a response that consists of `body`, in chunks of `chunk_size` bytes.
async fn list_values(body: &[u8], chunk_size: usize) -> Result<Vec<Value>, ApiError> {
    let chunks: Vec<_> = body.chunks(chunk_size).map(<[u8]>::to_vec).collect();
    let api = connect_to_chunks(move |_| Box::new(chunks.clone().into_iter()));
    Ok(fetch_list(&api, "/pods", Consistency::Cached, Some).await?.items)
}

fn build_pod(index: usize) -> Value {
    let name = format!("job-{index:05}");
    json!({"metadata": {"name": name, "uid": name}, "spec": {"nodeName": "n1"}, "status": {"phase": "Succeeded"}})
}

#[tokio::test]
async fn an_oversized_list_is_an_error_before_the_response_is_read_to_its_end() {
    let sent_count = Arc::new(AtomicUsize::new(0));
    let counter = sent_count.clone();
    let api = connect_to_chunks(move |_| {
        let counter = counter.clone();
        let items = (0..2 * MAX_ITEMS).map(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            b"{},".to_vec()
        });
        Box::new(
            [br#"{"items":["#.to_vec()]
                .into_iter()
                .chain(items)
                .chain([b"{}]}".to_vec()]),
        )
    });
    let error = fetch_pods(&api, "n1").await.map(|pods| pods.len()).unwrap_err();
    assert_eq!(error.to_string(), "the list of pods exceeds the limit of 15000 objects");
    assert_eq!(sent_count.load(Ordering::Relaxed), MAX_ITEMS + 1);
    let error = leases::list(&api, "nodetend").await.map(drop).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the list of leases exceeds the limit of 15000 objects"
    );
}

#[tokio::test]
async fn pages_are_followed_without_the_resource_version() {
    let paths = Arc::new(Mutex::new(Vec::new()));
    let recorded_paths = paths.clone();
    let api = connect_to_chunks(move |path| {
        let page = if path.contains("continue=") {
            json!({"metadata": {"resourceVersion": "7"}, "items": [2]})
        } else {
            json!({"metadata": {"resourceVersion": "7", "continue": "a=b"}, "items": [1]})
        };
        lock(&recorded_paths).push(path);
        Box::new([page.to_string().into_bytes()].into_iter())
    });
    let listing = fetch_list(&api, "/pods", Consistency::Cached, Some::<u8>)
        .await
        .unwrap();
    assert_eq!((listing.items, listing.resource_version.as_str()), (vec![1, 2], "7"));
    let expected = ["/pods?limit=500&resourceVersion=0", "/pods?limit=500&continue=a%3Db"];
    assert_eq!(*lock(&paths), expected);
}

#[tokio::test]
async fn a_truncated_response_or_an_oversized_object_is_an_error() {
    let body = json!({"items": [build_pod(0), build_pod(1)], "metadata": {}}).to_string();
    for length in 0..body.len() {
        assert!(list_values(&body.as_bytes()[..length], 7).await.is_err(), "{length}");
    }
    let body = json!({"items": ["x".repeat(7 << 20)]}).to_string();
    let error = list_values(body.as_bytes(), 1 << 16).await.map(drop).unwrap_err();
    assert!(error.to_string().contains("limit of 6 MiB"), "{error}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn items_are_parsed_the_same_for_any_chunk_size(
        texts in prop::collection::vec(r#"[\[\]{}",\\ aé]{0,8}"#, 0..5),
        chunk_size in 1_usize..40,
    ) {
        let items: Vec<_> = texts.iter().map(|text| json!({text: [text, {"items": [[]]}]})).collect();
        let list = json!({"kind": texts.concat(), "items": items, "metadata": {"labels": {"a": texts.concat()}}});
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let parsed = runtime.block_on(list_values(format!("{list:#}").as_bytes(), chunk_size));
        prop_assert_eq!(parsed.unwrap(), items);
    }
}

#[tokio::test]
async fn a_finished_pod_keeps_only_a_minimal_record() {
    let server = Shared::default();
    let mut object = build_pod(0);
    object["spec"]["containers"] = json!([{"name": "app", "image": "app:1"}]);
    object["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}, {"name": "config"}]);
    lock(&server).put(Kind::Pod, object);
    let pod = fetch_pods(&fake_api::connect(&server, "n1"), "n1")
        .await
        .unwrap()
        .remove(0);
    assert_eq!((pod.id.uid.as_str(), pod.finished()), ("job-00000", true));
    assert_eq!(pod.images, ["app:1"]);
    assert_eq!([pod.containers, pod.empty_dirs, pod.awaited_volumes].concat().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn watched_pods_are_unknown_above_the_limit_and_recover_below_it() {
    let server = Shared::default();
    for index in 0..MAX_ITEMS {
        lock(&server).put(Kind::Pod, build_pod(index));
    }
    let run_test = async {
        let own = watch::start(&fake_api::connect(&server, "n1"), "n1");
        let count_pods = || own.borrow().pods.need().map(|pods| pods.len());
        sleep(Duration::from_secs(1)).await;
        assert_eq!(count_pods(), Ok(MAX_ITEMS));
        lock(&server).put(Kind::Pod, build_pod(MAX_ITEMS));
        sleep(Duration::from_secs(1)).await;
        assert!(count_pods().unwrap_err().reason().contains("limit of 15000 objects"));
        lock(&server).delete(Kind::Pod, "job-00000");
        sleep(Duration::from_mins(5)).await;
        assert_eq!(count_pods(), Ok(MAX_ITEMS));
    };
    LocalSet::new().run_until(run_test).await;
}

//! Queries of containerd's own API: an image's origin and availability, and what uses the store.

use nodetend::host::Root;
use nodetend::host::containerd::store_usage::measure_store;
use nodetend::host::containerd::{add_provenance, registry};
use nodetend::host::grpc::Grpc;
use nodetend::model::{Availability, Image, Runtime};

use crate::fake_runtime::{FakeRuntime, message};

const NAME: &str = "lab.test/app:1";
const MANIFEST: &str = "sha256:1";

struct Containerd {
    runtime: FakeRuntime,
    grpc: Grpc,
    dir: tempfile::TempDir,
}

impl Containerd {
    async fn with_a_pulled_image() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("containerd.sock");
        let runtime = FakeRuntime::start(&socket, "containerd", "v2.1.0");
        let second = |seconds| message().number(1, seconds);
        let record = message().text(1, NAME).nested(3, &message().text(2, MANIFEST));
        let record = record.nested(7, &second(2)).nested(8, &second(2));
        runtime.answer_lookups(
            "Images/Get",
            vec![(message().text(1, NAME), message().nested(1, &record))],
        );
        let source = message()
            .text(1, "containerd.io/distribution.source.lab.test")
            .text(2, "app");
        let manifest = message().text(1, MANIFEST).nested(4, &second(1)).nested(5, &source);
        runtime.answer("Content/Info", message().nested(1, &manifest));
        Self {
            runtime,
            grpc: Grpc::connect(&socket).await.unwrap(),
            dir,
        }
    }

    /// `config` is the body of the `registry` section. lab.test has a directory in /certs.d.
    async fn query_availability(&self, version: &str, config: &str) -> Availability {
        std::fs::create_dir_all(self.dir.path().join("certs.d/lab.test")).unwrap();
        let text = format!("[plugins.'io.containerd.grpc.v1.cri'.registry]\n{config}");
        std::fs::write(self.dir.path().join("config.toml"), text).unwrap();
        let root = Root::new(self.dir.path());
        let runtime = Runtime {
            version: version.into(),
            socket: "/containerd.sock".into(),
            registry_config: Some(registry::read_config(&root, "/config.toml")),
            ..Runtime::default()
        };
        let image = Image {
            names: vec![NAME.into()],
            ..Image::default()
        };
        registry::query_availability(&root, &runtime, &image).await
    }

    async fn counts_as_pulled(&self, names: &[&str]) -> bool {
        let mut images = [Image {
            id: "sha256:2".into(),
            names: names.iter().map(ToString::to_string).collect(),
            ..Image::default()
        }];
        add_provenance(&self.grpc, &mut images).await.unwrap();
        images[0].pulled_at.is_some()
    }
}

#[tokio::test]
async fn one_images_records_are_asked_for_by_name_and_each_must_exist() {
    let containerd = Containerd::with_a_pulled_image().await;
    assert!(containerd.counts_as_pulled(&[NAME]).await);
    assert!(
        !containerd
            .counts_as_pulled(&[NAME, "lab.test/app:untagged-meanwhile"])
            .await
    );
    assert!(!containerd.runtime.was_called("Images/List"));
}

#[tokio::test]
async fn a_container_or_a_lease_that_came_since_the_plan_is_seen() {
    let containerd = Containerd::with_a_pulled_image().await;
    let container = message().nested(1, &message().text(3, NAME));
    containerd.runtime.answer("Containers/ListStream", container);
    assert!(!containerd.counts_as_pulled(&[NAME]).await);

    let containerd = Containerd::with_a_pulled_image().await;
    let list_of = |id| message().nested(1, &message().text(1, id));
    containerd.runtime.answer("Leases/List", list_of("export"));
    containerd.runtime.answer("Leases/ListResources", list_of(MANIFEST));
    assert!(!containerd.counts_as_pulled(&[NAME]).await);
}

const RESOLVED: &str = "failed to open writer: unable to lease content: lease does not exist: not found";

#[tokio::test]
async fn an_image_is_available_only_if_its_name_resolves_to_a_local_manifest() {
    let containerd = Containerd::with_a_pulled_image().await;
    for (code, message, expected) in [
        (5, RESOLVED, Availability::Available),
        (
            5,
            "failed to open writer: lease does not exist: not found",
            Availability::TagMoved,
        ),
        (
            5,
            "failed to resolve image: lab.test/app:1: not found",
            Availability::NotFound,
        ),
        (
            2,
            "failed to resolve image: pull access denied: authorization failed",
            Availability::Unauthorized,
        ),
        (
            2,
            "failed to resolve image: connect: connection refused",
            Availability::Unreachable,
        ),
        (12, "unknown service", Availability::Unsupported),
    ] {
        containerd.runtime.fail_with("Transfer/Transfer", code, message);
        let availability = containerd
            .query_availability("v2.1.0", "config_path = '/certs.d'")
            .await;
        assert_eq!(availability, expected, "{message}");
    }
}

#[tokio::test]
async fn no_registry_is_queried_if_the_query_would_bypass_its_mirrors() {
    let containerd = Containerd::with_a_pulled_image().await;
    containerd.runtime.fail_with("Transfer/Transfer", 5, RESOLVED);
    for (version, config) in [
        ("v1.7.27", "config_path = '/certs.d'"),
        ("v2.1.0", "mirrors.'lab.test'.endpoint = []"),
    ] {
        assert_eq!(
            containerd.query_availability(version, config).await,
            Availability::Unsupported
        );
    }
    assert!(!containerd.runtime.was_called("Transfer/Transfer"));
    assert_eq!(
        containerd.query_availability("v1.7.27", "").await,
        Availability::Available
    );
}

/// The sizes are powers of two, so that each sum identifies its terms.
#[tokio::test]
async fn the_store_is_divided_among_used_images_leases_and_unused_images() {
    let Containerd {
        runtime,
        grpc,
        dir: _dir,
    } = Containerd::with_a_pulled_image().await;
    let list = |items: Vec<_>| items.iter().fold(message(), |list, item| list.nested(1, item));
    let pair = |first, second| message().text(1, first).text(2, second);
    let record = |name| message().text(1, name).nested(3, &message().text(2, name));
    runtime.answer("Images/List", list(vec![record("used"), record("unused")]));
    let blob = |digest, size| message().text(1, digest).number(2, size);
    let image_blob = |digest, size| {
        blob(digest, size)
            .nested(5, &pair("containerd.io/gc.ref.content.l.0", "shared"))
            .nested(5, &pair("containerd.io/gc.ref.snapshot.overlayfs", digest))
    };
    let blobs = vec![
        image_blob("used", 1),
        image_blob("unused", 2),
        blob("shared", 4),
        blob("leased", 8),
        blob("orphan", 16),
    ];
    runtime.answer("Content/List", list(blobs));
    runtime.answer(
        "Content/ListStatuses",
        list(vec![message().text(3, "layer").number(4, 32)]),
    );
    runtime.answer(
        "Snapshots/List",
        list(vec![pair("base", ""), pair("used", "base"), pair("unused", "base")]),
    );
    let usages = [("base", 64), ("used", 128), ("unused", 256)];
    let usages = usages.map(|(key, bytes)| (pair("overlayfs", key), message().number(1, bytes)));
    runtime.answer_lookups("Snapshots/Usage", usages.into());
    runtime.answer(
        "Leases/List",
        list(vec![
            message()
                .text(1, "pull")
                .nested(3, &pair("containerd.io/gc.expire", "2030")),
        ]),
    );
    runtime.answer(
        "Leases/ListResources",
        list(vec![
            pair("leased", "content"),
            pair("shared", "content"),
            pair("layer", "ingests"),
        ]),
    );
    let images = [("used", true), ("unused", false)].map(|(id, pinned)| Image {
        id: id.into(),
        pinned,
        ..Image::default()
    });
    let state = Runtime {
        images: images.into(),
        ..Runtime::default()
    };
    let store = measure_store(&grpc, &state).await.unwrap();
    assert_eq!(
        (store.images_in_use.bytes, store.images_unused.bytes),
        (1 + 4 + 64 + 128, 2 + 256)
    );
    let lease = &store.leases[0];
    assert_eq!(
        (lease.id.as_str(), lease.expires, lease.size.bytes),
        ("pull", true, 8 + 32)
    );
}

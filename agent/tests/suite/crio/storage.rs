//! What CRI-O's store holds, in the layout of containers/storage.

use jiff::Timestamp;
use nodetend::change::cleanup;
use nodetend::host::Root;
use nodetend::model::{Category, Image, Resource, Severity, Snapshot, SpaceGoal};
use serde_json::{Value, json};

use super::{Node, POD_UID, SANDBOX, healthy_under_crio, run_pod};
use crate::cleanup_peers::Peers;
use crate::fake_runtime::{FakeRuntime, message};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const GRAPH_ROOT: &str = "/data/storage";

fn write_records(node: &Node, path: &str, records: &Value) {
    node.write(path, &records.to_string());
}

fn write_layer(node: &Node, store: &str, id: &str, mib: u64) {
    let content = "x".repeat((mib * MIB).try_into().unwrap());
    node.write(&format!("{store}/overlay/{id}/diff/file"), &content);
}

/// The running app and its unused old version share a base. The sizes are powers of two, so that each sum tells its parts.
fn write_images(node: &Node, store: &str) {
    let mut layers = Vec::new();
    for (id, parent, mib) in [("base", "", 1), ("app", "base", 2), ("old", "base", 4), ("tool", "", 8)] {
        write_layer(node, store, id, mib);
        layers.push(json!({"id": id, "parent": parent, "diff-size": mib * MIB}));
    }
    write_records(node, &format!("{store}/overlay-layers/layers.json"), &layers.into());
    let images = json!([{"id": "app", "layer": "app"}, {"id": "old", "layer": "old"}, {"id": "tool", "layer": "tool"}]);
    write_records(node, &format!("{store}/overlay-images/images.json"), &images);
}

/// One of the pod, which has ended and so has no mount, and one of Podman.
fn write_containers(node: &Node) {
    let metadata = json!({"pod-id": SANDBOX}).to_string();
    let of_pod = json!([{"id": "c1", "image": "app", "layer": "written", "metadata": metadata}]);
    write_records(
        node,
        &format!("{GRAPH_ROOT}/overlay-containers/volatile-containers.json"),
        &of_pod,
    );
    write_layer(node, GRAPH_ROOT, "written", 3);
    let of_podman = json!([{"id": "c2", "names": ["toolbox"], "image": "tool", "layer": "toolbox", "metadata": "{}"}]);
    write_records(
        node,
        &format!("{GRAPH_ROOT}/overlay-containers/containers.json"),
        &of_podman,
    );
    write_layer(node, GRAPH_ROOT, "toolbox", 5);
    node.write(&format!("{GRAPH_ROOT}/volumes/db/_data/file"), &"x".repeat(6 << 20));
}

/// CRI-O also lists an image of a read-only store, and mounts the layers' directory on itself.
fn start(node: &Node, image_store: &str) -> FakeRuntime {
    write_images(node, image_store);
    write_containers(node);
    let layers = format!("{GRAPH_ROOT}/overlay");
    let mounts = format!("1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:1 {layers} {layers} rw - ext4 /dev/sda1 rw\n");
    node.write("/proc/1/mountinfo", &mounts);

    let crio = node.start_crio(&format!(
        "[crio]\nroot = \"{GRAPH_ROOT}\"\nimagestore = \"{image_store}\""
    ));
    run_pod(&crio, Timestamp::now());
    let container = message().text(1, "c1").text(2, SANDBOX);
    let container = container.nested(3, &message().text(1, "server")).text(10, "app");
    crio.answer("RuntimeService/ListContainers", message().nested(1, &container));
    let mut images = message();
    for (id, mib) in [("app", 3), ("old", 5), ("tool", 8), ("read-only", 16)] {
        images = images.nested(1, &message().text(1, id).number(4, mib * MIB));
    }
    crio.answer("ImageService/ListImages", images);
    let filesystem = message().nested(2, &message().text(1, &format!("{image_store}/overlay-images")));
    crio.answer("ImageService/ImageFsInfo", message().nested(1, &filesystem));
    crio
}

/// In whole MiB, which leaves out the directories' own blocks.
fn held(snapshot: &Snapshot, category: Category, pod_uid: Option<&str>) -> u64 {
    let usage = snapshot.disks.need().unwrap().filesystems[0].usage.need().unwrap();
    let mut bytes = 0;
    for entry in &usage.entries {
        if entry.category == category && entry.pod_uid.as_deref() == pod_uid {
            bytes += entry.size.bytes;
        }
    }
    bytes / MIB
}

#[test]
fn layers_are_attributed_to_images_pods_and_podman() {
    for image_store in [GRAPH_ROOT, "/images"] {
        let node = Node::new();
        start(&node, image_store);
        let snapshot = node.snapshot();
        assert_eq!(held(&snapshot, Category::ImagesInUse, None), 1 + 2 + 8);
        assert_eq!(held(&snapshot, Category::ImagesUnused, None), 4);
        assert_eq!(held(&snapshot, Category::WritableLayer, Some(POD_UID)), 3);
        assert_eq!(held(&snapshot, Category::OtherRuntime, None), 5);
        assert_eq!(held(&snapshot, Category::Other, None), 6);
    }
}

#[test]
fn image_gc_is_not_credited_with_shared_layers_podmans_images_or_a_read_only_store() {
    let node = Node::new();
    start(&node, GRAPH_ROOT);
    assert_eq!(node.snapshot().runtime.need().unwrap().unused_image_bytes(), 4 * MIB);
}

#[test]
fn the_store_of_a_stopped_crio_is_still_its_own() {
    let node = Node::new();
    write_images(&node, GRAPH_ROOT);
    write_containers(&node);
    node.write(
        "/etc/containers/storage.conf",
        &format!("[storage]\ngraphroot = \"{GRAPH_ROOT}\""),
    );
    let snapshot = node.snapshot();
    assert_eq!(held(&snapshot, Category::ImagesInUse, None), 1 + 2 + 8);
    assert_eq!(held(&snapshot, Category::WritableLayer, None), 3);
}

#[test]
fn damaged_records_cost_only_the_detail() {
    let node = Node::new();
    start(&node, GRAPH_ROOT);
    let layers = format!("{GRAPH_ROOT}/overlay-layers/layers.json");
    node.write(&layers, r#"[{"id": "old", "parent": "old", "diff-size": -1}]"#);
    assert_eq!(node.snapshot().runtime.need().unwrap().unused_image_bytes(), 0);

    node.write(&layers, "[{");
    let snapshot = node.snapshot();
    assert_eq!(
        snapshot.runtime.need().unwrap().unused_image_bytes(),
        (5 + 8 + 16) * MIB
    );
    assert_eq!(held(&snapshot, Category::WritableLayer, Some(POD_UID)), 0);
}

#[test]
fn a_short_disk_says_why_no_image_goes_and_counts_only_what_gc_can_free() {
    let mut case = healthy_under_crio();
    case.disk().capacity.bytes = 100 * GIB;
    case.disk().available.bytes = 16 * GIB;
    case.runtime().images = vec![Image {
        id: "old".into(),
        bytes: 30 * GIB,
        freeable_bytes: Some(30 * GIB),
        ..Image::default()
    }];
    let finding = case.finds("disk.pressure", "close to");
    assert_eq!(finding.severity, Severity::Info);
    assert_eq!(finding.plan, None);
    let why = finding.evidence["never_removed"].to_string();
    assert!(why.contains("1 unused image (30.0 GiB), since CRI-O"), "{why}");

    case.runtime().images[0].freeable_bytes = Some(MIB);
    assert_eq!(case.finds("disk.pressure", "close to").severity, Severity::Warning);
}

#[tokio::test]
async fn a_plan_from_before_the_change_to_crio_removes_no_image() {
    let node = Node::new();
    let crio = start(&node, GRAPH_ROOT);
    let peers = Peers::start(&node.at("/unused/runtime.sock"));
    let goal = SpaceGoal {
        mount_point: "/".into(),
        resource: Resource::Bytes,
        available: u64::MAX,
    };
    let planned = [("old".to_owned(), "app:old".to_owned())];
    let root = Root::new(node.0.path());
    let outcome = cleanup::images(&root, &peers.api, &node.snapshot(), &planned, &goal).await;
    assert!(outcome.unwrap().contains("not known to come from a registry"));
    assert!(!crio.was_called("ImageService/RemoveImage"));
}

#[test]
fn sizes_that_count_shared_layers_twice_do_not_excuse_a_full_disk() {
    let mut case = crate::fixture::Case::example("full-disk");
    case.runtime().name = super::healthy_under_crio().runtime().name.clone();
    case.runtime().images.push(nodetend::model::Image {
        id: "unused".into(),
        bytes: 1 << 40,
        ..Default::default()
    });
    assert_eq!(case.status("disk.image-gc"), nodetend::model::Status::Unknown);
    for image in &mut case.runtime().images {
        image.freeable_bytes = Some(0);
    }
    case.finds("disk.image-gc", "cannot bring /var below");
}

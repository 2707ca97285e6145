use std::time::Duration;

use nodetend::host::{Root, cri};

use crate::fake_runtime::{FakeRuntime, message};

const SOCKET: &str = "/run/containerd/containerd.sock";

#[tokio::test]
async fn a_list_above_the_limit_is_unknown_and_no_fault_of_the_runtime() {
    let directory = tempfile::tempdir().unwrap();
    let root = Root::new(directory.path());
    let runtime = FakeRuntime::start(&root.at(SOCKET), "containerd", "v2.1.0");
    let container = message().text(1, &"0".repeat(16 << 20));
    runtime.answer("RuntimeService/ListContainers", message().nested(1, &container));
    let result = cri::observe(&root, SOCKET, None, Duration::from_mins(1)).await;
    let error = result.map(drop).unwrap_err();
    assert_eq!(error.fault, None);
    assert!(error.why.contains("16777216 bytes"), "{}", error.why);
}

#[tokio::test]
async fn a_read_call_refuses_a_mutating_method() {
    let directory = tempfile::tempdir().unwrap();
    let root = Root::new(directory.path());
    let runtime = FakeRuntime::start(&root.at(SOCKET), "containerd", "v2.1.0");
    let grpc = cri::connect(&root, SOCKET).await.unwrap();
    let result = grpc.call::<()>("/runtime.v1.ImageService/RemoveImage", ()).await;
    assert!(result.unwrap_err().message().contains("is not a read-only method"));
    assert!(!runtime.was_called("ImageService/RemoveImage"));
}

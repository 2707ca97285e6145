//! Mounts as a real kernel shows them. The directory's name says how it answers.

use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nodetend::host::mounts::MountProbes;
use nodetend::host::{Root, failed_disks};
use nodetend::model::{Mount, MountState, Observed};
use nodetend::parse::mountinfo::{self, MountEntry};

use crate::fixture::Case;

const LONG: Duration = Duration::from_mins(1);

fn answer_by_name(path: &Path) -> Result<(), Errno> {
    match path.file_name().unwrap().to_str().unwrap() {
        "removed" => Err(Errno::ESTALE),
        "soft" => Err(Errno::EIO),
        "softerr" => Err(Errno::ETIMEDOUT),
        "cancelled" => Err(Errno::from_raw(512)),
        "foreign" => Err(Errno::EACCES),
        "hard" => loop {
            std::thread::park();
        },
        _ => Ok(()),
    }
}

/// Directories of one export, which share a device.
fn export(names: &[&str]) -> Vec<MountEntry> {
    let line = |name| format!("90 1 0:52 / /mnt/{name} rw,relatime - nfs4 files:/export/{name} rw,vers=4.2\n");
    mountinfo::parse(&names.iter().map(line).collect::<String>())
}

async fn probe(table: &[MountEntry]) -> Vec<Mount> {
    let root = Root::new(Path::new("/"));
    MountProbes::asking(answer_by_name).read(&root, table, LONG, LONG).await
}

fn node_with(mounts: Vec<Mount>) -> Case {
    let mut case = Case::healthy();
    case.0.mounts = Observed::Seen(mounts);
    case
}

#[tokio::test]
async fn mounts_that_answer_or_refuse_are_quiet() {
    let mounts = probe(&export(&["a", "b", "foreign"])).await;
    assert_eq!(mounts.len(), 1);
    node_with(mounts).assert_quiet();
}

#[tokio::test]
async fn a_removed_directory_is_stale_and_the_others_of_its_export_are_not() {
    for names in [["a", "removed", "z"], ["removed", "a", "z"]] {
        let case = node_with(probe(&export(&names)).await);
        let finding = case.finds(
            "storage.mounts",
            "files:/export/removed (nfs4) at /mnt/removed is stale",
        );
        assert_eq!(finding.evidence["mounted_at"], serde_json::json!(["/mnt/removed"]));
        assert_eq!(case.result("storage.mounts").findings.len(), 1);
    }
}

#[tokio::test]
async fn an_io_error_in_one_directory_does_not_make_its_export_hung() {
    let root = Root::new(Path::new("/"));
    let mut probes = MountProbes::asking(answer_by_name);
    for _ in 0..2 {
        let case = node_with(probes.read(&root, &export(&["soft", "z"]), LONG, LONG).await);
        let finding = case.finds("storage.mounts", "at /mnt/soft is stale");
        assert_eq!(finding.evidence["mounted_at"], serde_json::json!(["/mnt/soft"]));
    }
}

#[tokio::test]
async fn a_call_that_the_kernel_gives_up_is_no_answer_and_no_stale_mount() {
    for name in ["soft", "softerr", "cancelled"] {
        let root = Root::new(Path::new("/"));
        let mut probes = MountProbes::asking(answer_by_name);
        let first = probes.read(&root, &export(&[name]), LONG, LONG).await;
        assert_eq!(probes.read(&root, &export(&[name]), LONG, LONG).await, first);
        let finding = node_with(first).finds("storage.mounts", "has not answered");
        assert!(finding.fix[0].contains("bring its server back"));

        // The server is back.
        let mounts = probes.read(&root, &export(&["a"]), LONG, LONG).await;
        node_with(mounts).assert_quiet();
    }
}

#[tokio::test]
async fn a_dead_server_is_one_finding_and_its_mounts_are_avoided() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(dir.path().join("mnt/z")).unwrap();
    let root = Root::new(dir.path());
    let mut probes = MountProbes::asking(answer_by_name);
    let mounts = probes
        .read(&root, &export(&["hard", "z"]), Duration::ZERO, Duration::ZERO)
        .await;
    assert_eq!(mounts.len(), 1);
    assert_eq!(mounts[0].paths, ["/mnt/hard", "/mnt/z"]);
    assert!(matches!(mounts[0].state, MountState::Hung { .. }));
    assert!(
        root.resolve("/mnt/z")
            .unwrap_err()
            .to_string()
            .contains("does not answer")
    );
}

fn local_node(table: &str) -> Case {
    let root = Root::new(Path::new("/"));
    let gives_io_error = |_: &str, path: &Path| path.ends_with("broken");
    node_with(failed_disks::find(&root, &mountinfo::parse(table), gives_io_error))
}

#[test]
fn disks_that_work_or_were_mounted_read_only_are_quiet() {
    let table = "1 0 8:1 / /a rw - xfs /dev/sda rw,inode64\n\
                 2 0 8:2 / /b rw - ext4 /dev/sdb rw,errors=remount-ro\n\
                 3 0 8:3 / /c ro - ext4 /dev/sdc ro\n\
                 4 0 8:3 / /bound rw - ext4 /dev/sdc ro";
    local_node(table).assert_quiet();
}

#[test]
fn a_disk_is_not_asked_through_a_mount_that_covers_it() {
    let table = "1 0 8:1 / /broken rw - xfs /dev/sda rw\n\
                 2 1 0:52 / /broken rw - nfs4 files:/export rw";
    local_node(table).assert_quiet();
}

#[test]
fn a_file_system_that_the_kernel_has_shut_down_is_named() {
    let tables = [
        "1 0 254:1 / /broken rw,relatime - xfs /dev/mapper/data rw,inode64,logbufs=8,logbsize=32k,noquota",
        "1 0 254:1 / /data rw,relatime - ext4 /dev/mapper/data rw,shutdown",
        "1 0 254:1 / /broken rw,relatime - ext4 /dev/mapper/data rw,errors=remount-ro",
    ];
    for table in tables {
        let finding = local_node(table).finds("storage.mounts", "has been shut down by the kernel");
        assert!(finding.fix[0].contains("check the disk"));
    }
}

#[test]
fn ext4_that_has_stopped_writing_is_named_though_its_first_mount_is_a_read_only_view() {
    let table = "1 0 8:1 / /sysroot ro - ext4 /dev/sda rw,emergency_ro\n\
                 2 0 8:1 /var /var rw - ext4 /dev/sda rw,emergency_ro";
    local_node(table).finds("storage.mounts", "has turned read-only");
}

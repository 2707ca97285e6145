//! What a full disk's finding blames, and the lines that it gives to paste.

use std::process::Command;

use nodetend::agent::metrics::Metrics;
use nodetend::cluster::objects::PodObject;
use nodetend::model::{BeyondMount, Category, Image, Pod, Removable, RemovableKind, Size, Status, UsageEntry};
use nodetend::parse::cgroup::{self, Membership};
use nodetend::parse::path;
use proptest::prelude::*;
use serde_json::json;

use crate::disk_growth::{GIB, MIB, disk_with, file, service};
use crate::fixture::{Case, seeded};

fn full_of(entry: UsageEntry) -> Case {
    disk_with(16 * GIB, vec![entry])
}

fn advice(entry: UsageEntry) -> String {
    full_of(entry).finds("disk.pressure", "").fix.join("\n")
}

fn large(category: Category, name: &str) -> UsageEntry {
    UsageEntry {
        category,
        file: None,
        ..file(name, 76 * GIB)
    }
}

#[test]
fn space_that_no_file_holds_is_said_to_be_so_with_where_it_can_hide() {
    let journal = UsageEntry {
        category: Category::Journal,
        ..file("", 8 * MIB)
    };
    let mut case = disk_with(16 * GIB, vec![journal, large(Category::Remainder, "")]);
    let usage = case.disk().usage.seen_mut().unwrap();
    usage.partial = Some("the time limit ran out".into());
    usage.beyond_mount = Some(BeyondMount::OtherDirectories {
        device: "/dev/sdb".into(),
        mounted: "/var".into(),
    });
    let finding = case.finds("disk.pressure", "76.0 GiB (90.5% of what is used) is not attributed");
    assert!(!finding.summary.contains("journal"));
    for (line, place) in finding.fix.iter().zip(["disk.scanTime", "/dev/sdb", "loop device"]) {
        assert!(line.contains(place), "{line}");
    }
    assert_eq!(finding.fix.len(), 3);
}

#[test]
fn a_file_is_removed_or_emptied_only_if_that_is_safe_for_its_kind_and_its_users() {
    let closed = |path| advice(file(path, 70 * GIB));
    let open = |path| {
        advice(UsageEntry {
            users: vec![service("db.service")],
            ..file(path, 70 * GIB)
        })
    };
    assert!(closed("/var/crash/core.1").starts_with("rm /var/crash/core.1  # loses these 70.0 GiB"));
    assert!(closed("/var/dump.tar").starts_with("# if it is nobody's data: rm /var/dump.tar  # "));
    assert!(closed("/var/lib/db/base").starts_with("# it may be the data of a program"));
    for volume in [
        "/var/lib/rancher/k3s/storage/pvc-0f3c_shop_data/ibdata1",
        "/var/tmp/hostpath-provisioner/shop/data/binary.log",
        "/var/lib/etcd/member/snap/db",
    ] {
        assert!(!closed(volume).contains("rm ") && closed(volume).starts_with('#'));
    }
    for log in ["/root/nohup.out", "/var/log/app-20261225.log", "/var/log/app/stdout"] {
        assert!(open(log).starts_with("truncate"), "{log}");
    }
    assert!(open("/var/log/db.log").ends_with("loses these 70.0 GiB of log; it stays open in db.service"));
    for data in [
        "/var/tmp/sort",
        "/var/lib/db/000003.log",
        "/var/lib/hsqldb/orders.log",
        "/var/lib/mysql/tc.log",
        "/var/log/cassandra/commitlog/CommitLog-7-1699999999999.log",
        "/var/log/audit/audit.log",
        "/var/log/mysql/mysql-bin.000001",
        "/var/log/mysql/ib_logfile0",
        "/var/log/flb_kube.db",
        "/var/log/td-agent/buffer/buffer.b5b1.log",
        "/var/lib/cassandra/commitlog/CommitLog-7-1699999999999.log",
        "/var/lib/activemq/kahadb/db-12.log",
    ] {
        assert!(open(data).starts_with(&format!("# {data} is in use by db.service")));
    }
    let mut image = file("/var/tmp/disk.img", 70 * GIB);
    image.held = Some("it backs a loop device".into());
    assert_eq!(advice(image), "# leave /var/tmp/disk.img alone: it backs a loop device");
    let mut linked = file("/var/tmp/dump", 70 * GIB);
    linked.file.as_mut().unwrap().links = 2;
    assert!(advice(linked).contains("-samefile /var/tmp/dump  # shows its 2 names"));
}

#[test]
fn advice_ends_once_it_would_free_enough() {
    let case = disk_with(
        16 * GIB,
        vec![file("/var/tmp/a", 40 * GIB), file("/var/tmp/b", 30 * GIB)],
    );
    assert_eq!(case.finds("disk.pressure", "/var/tmp/a").fix.len(), 1);
}

#[test]
fn the_runtime_is_not_restarted_for_a_deleted_file_nor_hidden_files_removed_under_a_user() {
    let held = |entry| UsageEntry {
        users: vec![service("containerd.service")],
        ..entry
    };
    let deleted = large(Category::DeletedOpen, "/var/lib/x, held by containerd (PID 7)");
    assert!(advice(held(deleted)).starts_with("# the space comes back when containerd.service"));
    let hidden = UsageEntry {
        under_mount: true,
        ..large(Category::Other, "/var/data")
    };
    assert!(advice(hidden.clone()).contains("rm -rI") && !advice(held(hidden)).contains("rm "));
}

#[test]
fn other_runtimes_and_old_logs_get_their_commands() {
    let namespace = advice(large(Category::OtherRuntime, "containerd namespace buildkit"));
    assert!(namespace.starts_with("ctr -n buildkit images ls  # "), "{namespace}");
    assert!(advice(large(Category::OtherRuntime, "/var/lib/docker")).starts_with("docker system df"));

    let mut case = full_of(large(Category::HostLogs, ""));
    let size = Size {
        bytes: 30 * GIB,
        inodes: 1,
    };
    case.disk().usage.seen_mut().unwrap().old_logs = vec![
        ("/var/log/syslog.1".into(), size),
        ("/var/log/syslog.2.gz".into(), size),
    ];
    let fix = case.finds("disk.pressure", "host logs").fix;
    assert!(fix[0].starts_with("rm /var/log/syslog.1 /var/log/syslog.2.gz  # "));
    assert!(fix[1].contains("disk.hostLogs"));
    case.0.config = nodetend::checks::parse_config(b"disk: {hostLogs: [/var/log]}")
        .unwrap()
        .into();
    assert_eq!(case.finds("disk.pressure", "").fix.len(), 1);
}

#[test]
fn a_volume_is_named_by_claim_pod_and_workload_and_ten_namespaces_get_a_series() {
    let mut case = disk_with(16 * GIB, Vec::new());
    for number in 1..=12 {
        let object = json!({
            "metadata": {"name": "db-5f-x", "namespace": format!("team-{number}"), "uid": format!("uid-{number}"),
                         "labels": {"pod-template-hash": "5f"},
                         "ownerReferences": [{"kind": "ReplicaSet", "name": "db-5f", "controller": true}]},
            "spec": {"containers": [{"name": "db", "volumeMounts": [{"name": "v", "mountPath": "/data"}]}],
                     "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}});
        let pod = Pod::from(serde_json::from_value::<PodObject>(object).unwrap());
        let volume = UsageEntry {
            claim: Some(pod.claims[0].claim.clone()),
            pod_uid: Some(pod.id.uid.clone()),
            file: None,
            ..file(&format!("/var/volumes/{number}"), number * GIB)
        };
        case.disk().usage.seen_mut().unwrap().entries.push(volume);
        case.pods().push(pod);
    }
    let finding = case.finds(
        "disk.pressure",
        "claim data of pod team-12/db-5f-x in Deployment db (12.0 GiB)",
    );
    assert!(finding.fix[0].starts_with("du -xah /var/volumes/12 ") && finding.fix[1].starts_with('#'));

    let metrics = Metrics::new()
        .unwrap()
        .render(&case.0, &nodetend::policy::assess(&case.0), true);
    let is_series = |line: &&str| line.starts_with("nodetend_filesystem_namespace_usage") && line.contains("nodefs");
    assert_eq!(metrics.lines().filter(is_series).count(), 10);
    assert!(metrics.contains("team-3\"") && !metrics.contains("team-2\""));
    assert!(metrics.contains(r#"category="local_volume""#));
}

#[test]
fn a_process_belongs_to_its_unit_or_pod_under_either_driver() {
    let unit = |text| match cgroup::membership(text) {
        Some(Membership::Unit(unit)) => Some(unit),
        _ => None,
    };
    assert_eq!(unit("0::/../../../system.slice/app.service\n"), Some("app.service"));
    assert_eq!(
        unit("3:cpu:/\n1:name=systemd:/system.slice/app.service/x\n"),
        Some("app.service")
    );
    assert_eq!(
        unit("0::/user.slice/user@0.service/app.slice/a.service"),
        Some("user@0.service")
    );
    assert_eq!(unit("0::/\n"), None);
    let uid = "0f3c2b1a-0000-4000-8000-00000000abcd";
    let id = "c".repeat(64);
    for text in [
        format!("1:name=systemd:/system.slice/containerd.service\n4:memory:/kubepods/burstable/pod{uid}/{id}"),
        format!(
            "0::/../../kubepods-burstable-pod{}.slice/cri-containerd-{id}.scope",
            uid.replace('-', "_")
        ),
    ] {
        let Some(Membership::Pod { group, container }) = cgroup::membership(&text) else {
            panic!("{text}")
        };
        assert_eq!((cgroup::pod_uid(group).as_str(), container), (uid, Some(id.as_str())));
    }
}

#[test]
fn files_that_are_safe_to_delete_are_advised_instead_of_a_larger_data_file() {
    let data = file("/var/data.db", 70 * GIB);
    let log_path = "/var/log/pods/shop_web_1/app/0.log.20260101-000000";
    let mut case = full_of(data.clone());
    let log = Removable {
        kind: RemovableKind::RotatedContainerLog,
        path: log_path.into(),
        modified_at: case.ago(9000),
        size: file("", 3 * GIB).size,
    };
    case.disk().removable.push(log);
    let fix = case.finds("disk.pressure", "/var/data.db").fix.join("\n");
    assert!(
        fix.starts_with(&format!("rm {log_path}  # ")) && !fix.contains("data.db"),
        "{fix}"
    );

    let case = disk_with(16 * GIB, vec![data, file("/var/crash/core.1", 3 * GIB)]);
    let fix = case.finds("disk.pressure", "/var/data.db").fix.join("\n");
    assert!(
        fix.starts_with("rm /var/crash/core.1  # ") && !fix.contains("data.db"),
        "{fix}"
    );
}

#[test]
fn pasted_advice_deletes_nothing_that_may_be_the_only_copy() {
    let entries = [
        file("/var/dump.tar", 70 * GIB),
        file("/var/tmp/pg_dump-before-upgrade.sql.gz", 70 * GIB),
        file("/tmp/kafka-logs/orders-0/00000000000000000000.log", 70 * GIB),
        file("/var/cache/bind/db.example.com.jnl", 70 * GIB),
        file("/var/log/fluentd/chunk.q5b1.log", 70 * GIB),
        UsageEntry {
            users: vec![service("db.service")],
            ..large(Category::DeletedOpen, "/var/tmp/sort, held by db (PID 7)")
        },
        large(Category::ImagesUnused, ""),
        large(Category::OtherRuntime, "containerd namespace moby"),
        large(Category::OtherRuntime, "/var/lib/docker"),
        UsageEntry {
            under_mount: true,
            ..large(Category::Other, "/var/data")
        },
        UsageEntry {
            users: vec![service("db.service")],
            ..large(Category::DeletedOpen, "/var/lib/db/table, held by db (PID 7)")
        },
    ];
    let is_destructive = |line: &&str| {
        ["rm ", "rmi ", "system prune", "restart", "truncate"]
            .iter()
            .any(|word| line.contains(word))
    };
    let text = entries.map(advice).join("\n");
    let commands = text.lines().filter(|line| !line.starts_with('#'));
    assert_eq!(Vec::from_iter(commands.filter(is_destructive)), [""; 0]);
}

/// 14 GiB of 100 are free. The unused image is 1 GiB compressed, and `unpacked_gib` on disk.
fn disk_with_unused_image(unpacked_gib: u64) -> Case {
    let mut unused = large(Category::ImagesUnused, "");
    unused.size.bytes = unpacked_gib * GIB;
    let mut case = disk_with(14 * GIB, vec![unused, file("/var/data.db", 70 * GIB)]);
    case.runtime().images.push(Image {
        id: "sha256:1".into(),
        bytes: GIB,
        ..Image::default()
    });
    case
}

#[test]
fn image_gc_is_no_problem_if_it_can_get_below_its_high_threshold() {
    assert_eq!(disk_with_unused_image(5).status("disk.image-gc"), Status::Pass);
}

#[test]
fn a_report_has_one_amount_to_free() {
    let mut case = Case::example("full-disk");
    case.disk().usage = nodetend::model::Observed::Absent("not measured".into());
    let to_free = case.finds("disk.pressure", "").evidence["to_free"].clone();
    case.finds("disk.taint", to_free.as_str().unwrap());
    let image_gc = case.finds("disk.image-gc", "");
    assert!(!image_gc.summary.contains("to free") && !image_gc.evidence.contains_key("to_free"));
}

#[test]
fn a_lease_is_named_and_its_removal_advised_only_if_it_would_expire() {
    let lease = large(Category::RuntimeLease, "12-ab");
    let finding = full_of(lease.clone()).finds(
        "disk.pressure",
        "containerd lease 12-ab of an unfinished pull or import",
    );
    assert!(finding.fix[0].starts_with("ctr -n k8s.io leases rm --sync -- 12-ab  # "));
    let permanent = UsageEntry {
        held: Some("no expiry".into()),
        ..lease
    };
    assert!(advice(permanent).starts_with("# no expiry"));
}

fn awkward_path() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        (1..=255_u8).prop_map(|byte| vec![byte]),
        prop::sample::select(vec!["\n", "\\x41", "\\", "'", "%s", "$(id)", "é", "\u{202e}"]).prop_map(Vec::from),
    ];
    prop::collection::vec(piece, 0..8).prop_map(|pieces| [b"/var/".to_vec(), pieces.concat()].concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_shell_gets_the_very_bytes_of_any_file_name(raw in awkward_path()) {
        let encoded = path::encode(&raw);
        prop_assert_eq!(&path::decode(&encoded), &raw);
        let word = path::shell(&encoded);
        prop_assert_eq!(&nodetend::text::clean(&word), &word);
        let shell = if raw.ends_with(b"\n") { "bash" } else { "sh" };
        let printed = Command::new(shell).args(["-c", &format!("printf %s {word}")]).output().unwrap().stdout;
        prop_assert_eq!(printed, raw);
    }

    #[test]
    fn no_parser_panics_on_a_cgroup_or_an_encoded_path(text in r"(0::|/|pod|[0-9a-f]{32}|\.slice|\.service|\\x|\n|\PC){0,12}") {
        if let Some(Membership::Unit(unit)) = cgroup::membership(&text) {
            prop_assert!(!unit.contains(['/', '\n']));
        }
        prop_assert!(path::decode(&text).len() <= text.len());
    }
}

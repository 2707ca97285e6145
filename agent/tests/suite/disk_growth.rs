//! A forecast from seconds, and what it blames.

use nodetend::agent::metrics::Metrics;
use nodetend::facts::disk::advice::delete_pod;
use nodetend::facts::disk::{wants_growth, wants_usage};
use nodetend::model::{Category, FileState, FileUser, Growth, Observed, Severity, Size, Status, Usage, UsageEntry};

use crate::fixture::Case;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

pub fn file(path: &str, bytes: u64) -> UsageEntry {
    UsageEntry {
        name: path.into(),
        size: Size { bytes, inodes: 1 },
        file: Some(FileState::default()),
        ..UsageEntry::default()
    }
}

pub fn service(unit: &str) -> FileUser {
    FileUser {
        pid: 7,
        program: "app".into(),
        unit: Some(unit.into()),
        writes: true,
        ..FileUser::default()
    }
}

/// A disk of 100 GiB whose threshold is 15 GiB.
pub fn disk_with(free: u64, entries: Vec<UsageEntry>) -> Case {
    let mut case = Case::healthy();
    case.runtime().images.clear();
    let disk = case.disk();
    disk.capacity.bytes = 100 * GIB;
    disk.available.bytes = free;
    disk.used.bytes = 100 * GIB - free;
    disk.usage = Observed::Seen(Usage {
        entries,
        ..Usage::default()
    });
    case
}

/// Read every five seconds for this long. `written` gives the MiB that were written by each second.
pub fn falling(headroom_mib: u64, seconds: u64, written: impl Fn(u64) -> u64) -> Case {
    let free = 15 * GIB + headroom_mib * MIB;
    let mut case = disk_with(free, Vec::new());
    case.0.config = nodetend::checks::parse_config(b"disk: {margin: 0%}").unwrap().into();
    case.settings().image_gc_high = 99;
    for second in (0..=seconds).step_by(5) {
        let available = Size {
            bytes: free + written(seconds) * MIB - written(second) * MIB,
            ..case.disk().available
        };
        let at = case.ago((seconds - second).try_into().unwrap());
        case.disk().recent.push((at, available));
    }
    case
}

pub fn grows(case: &mut Case, holder: UsageEntry, bytes_per_second: u64) {
    case.disk().growth.push(Growth {
        holder,
        per_minute: Size {
            bytes: bytes_per_second * 60,
            inodes: 0,
        },
        likely_writer: None,
    });
}

fn written_by(unit: &str, path: &str) -> UsageEntry {
    UsageEntry {
        users: vec![service(unit)],
        ..file(path, 150 * MIB)
    }
}

#[test]
fn a_log_that_grows_by_5_mib_a_second_is_named_after_half_a_minute() {
    let flooded = |headroom_mib, seconds| {
        let mut case = falling(headroom_mib, seconds, |second| second * 5);
        grows(&mut case, written_by("chatty.service", "/var/log/app.log"), 5 * MIB);
        case
    };
    flooded(500, 25).assert_quiet();
    let finding = flooded(500, 30).finds(
        "disk.forecast",
        "/var loses 5.0 MiB a second and reaches the kubelet's eviction threshold in about 100 s; \
         what grows is /var/log/app.log (150 MiB), by 5.0 MiB a second, written by chatty.service",
    );
    assert_eq!(finding.severity, Severity::Warning);
    assert!(finding.fix[0].starts_with("# if it is not meant to write this much: systemctl stop chatty.service  # "));
    assert!(finding.fix[1].starts_with("truncate -s 0 /var/log/app.log  # "));
    flooded(40 * 1024, 30).finds("disk.forecast", "in about 2 h");
}

#[test]
fn a_unit_that_the_node_needs_is_never_stopped() {
    for unit in [
        "kubelet.service",
        "containerd.service",
        "ssh.service",
        "haproxy.service",
        "ceph-osd@1.service",
        "session-3.scope",
    ] {
        let mut case = falling(500, 30, |second| second * 5);
        grows(&mut case, written_by(unit, "/var/log/app.log"), 5 * MIB);
        let fix = case.finds("disk.forecast", unit).fix;
        assert!(fix[0].starts_with("# find out why") && !fix.concat().contains("systemctl"));
    }
}

#[test]
fn a_writer_that_is_only_likely_is_not_stopped_by_pasting() {
    let mut case = falling(500, 30, |second| second * 5);
    grows(&mut case, file("/var/log/app.log", 150 * MIB), 5 * MIB);
    case.disk().growth[0].likely_writer = Some(service("loop.service"));
    let finding = case.finds("disk.forecast", "probably written by loop.service");
    assert!(finding.fix[0].starts_with("# if it is the writer: systemctl stop loop.service"));
}

#[test]
fn pasting_stops_no_database_and_deletes_no_pod_that_nothing_starts_again() {
    let mut case = falling(500, 30, |second| second * 5);
    grows(&mut case, written_by("db.service", "/var/lib/db/table"), 5 * MIB);
    let fix = case.finds("disk.forecast", "db.service").fix;
    assert!(fix.iter().all(|line| line.starts_with('#')), "{fix:?}");

    let mut pod = case.0.pods.seen().unwrap()[0].clone();
    pod.controller = Some("ReplicaSet".into());
    assert!(delete_pod(&pod, "").starts_with("kubectl"));
    pod.controller = None;
    assert!(delete_pod(&pod, "").starts_with("# if the pod can go for good"));
}

#[test]
fn bursts_pulls_and_rotation_raise_nothing() {
    // One jump, a burst that ended 15 s ago, and a log that is rotated.
    falling(2000, 60, |second| if second > 40 { 3000 } else { 0 }).assert_quiet();
    falling(2000, 60, |second| second.min(45) * 50).assert_quiet();
    falling(2000, 300, |second| second.min(265) * 50).assert_quiet();
    falling(2000, 120, |second| 50 + second % 20 * 5).assert_quiet();

    let mut pull = falling(5000, 120, |second| second * 50);
    let images = UsageEntry {
        category: Category::ImagesUnused,
        ..UsageEntry::default()
    };
    grows(&mut pull, images, 50 * MIB);
    assert_eq!(pull.finds("disk.forecast", "unused images").severity, Severity::Info);
    pull.assert_quiet();
}

#[test]
fn a_build_counts_only_once_it_has_lasted_or_is_about_to_fill_the_disk() {
    let status = |headroom_mib, seconds| {
        let mut case = falling(headroom_mib, seconds, |second| second * 10);
        grows(&mut case, written_by("build.service", "/var/tmp/out.tar"), 10 * MIB);
        case.status("disk.forecast")
    };
    assert_eq!(status(40_000, 60), Status::Pass);
    assert_eq!(status(40_000, 300), Status::Fail);
    assert_eq!(status(4000, 30), Status::Fail);
}

#[test]
fn a_fall_with_no_known_cause_is_looked_into_first_and_reported_within_a_minute() {
    let after = |seconds| falling(2000, seconds, |second| second * 5);
    assert!(!wants_growth(&after(10).0, "/var") && !wants_usage(&after(10).0, "/var"));
    assert!(wants_growth(&after(15).0, "/var") && wants_usage(&after(15).0, "/var"));
    after(30).assert_quiet();
    after(60).finds("disk.forecast", "no one thing has been seen to grow");

    // A disk with room costs no scan.
    let roomy = falling(60_000, 30, |second| second * 5);
    assert!(wants_growth(&roomy.0, "/var") && !wants_usage(&roomy.0, "/var"));
}

#[test]
fn a_few_pulls_that_ended_before_they_were_seen_are_no_steady_fall() {
    let pulls_at =
        |starts: [u64; 3]| move |second| starts.iter().filter(|start| second >= **start).count() as u64 * 100;
    falling(2700, 300, pulls_at([20, 130, 290])).assert_quiet();
    falling(2700, 120, pulls_at([10, 70, 115])).assert_quiet();

    // The same loss counts if it is even, or if its writer is known.
    falling(2700, 300, |second| second).finds("disk.forecast", "no one thing");
    let mut job = falling(2700, 300, pulls_at([20, 130, 290]));
    grows(&mut job, written_by("dump.service", "/var/tmp/dump"), MIB);
    job.finds("disk.forecast", "dump.service");
}

#[test]
fn a_pods_growing_log_is_blamed_and_not_a_large_still_file() {
    let with_rate = |bytes_per_second| {
        let mut case = disk_with(16 * GIB, vec![file("/var/lib/still", 70 * GIB)]);
        let pod = &mut case.pods()[0];
        pod.id.namespace = "shop".into();
        pod.id.name = "web-1".into();
        pod.workload = Some("Deployment web".into());
        let logs = UsageEntry {
            category: Category::ContainerLogs,
            pod_uid: Some(pod.id.uid.clone()),
            file: None,
            ..file("shop/web-1", 200 * MIB)
        };
        grows(&mut case, logs, bytes_per_second);
        case
    };
    let case = with_rate(5 * MIB);
    let finding = case.finds(
        "disk.pressure",
        "what grows is container logs of pod shop/web-1 in Deployment web (200 MiB), by 5.0 MiB a second",
    );
    assert!(!finding.summary.contains("still"));
    let metrics = Metrics::new().unwrap();
    let series = r#"nodetend_filesystem_namespace_growth_bytes_per_second{pod_namespace="shop",role="nodefs"} 5242880"#;
    assert!(
        metrics
            .render(&case.0, &nodetend::policy::assess(&case.0), true)
            .contains(series)
    );

    let trickle = with_rate(2000).finds("disk.pressure", "the largest use is /var/lib/still");
    assert!(trickle.evidence["growing"][0].as_str().unwrap().contains("shop/web-1"));
}

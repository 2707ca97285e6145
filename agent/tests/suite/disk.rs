use nodetend::actions::{Action, RemoveImages};
use nodetend::model::{
    Amount, Availability, Condition, DISK_PRESSURE_TAINT, Image, Observed, Settings, Severity, Size, Status, Taint,
};
use nodetend::parse::flags::{Flags, sourced};
use nodetend::parse::kubelet_config::{Layers, document};

use crate::fixture::Case;

const GIB: u64 = 1 << 30;

fn settings(main: Option<&str>, drop_in: &str, flags: &[&str]) -> Settings {
    let read = |text: &str| document(&format!("kind: KubeletConfiguration\n{text}")).unwrap();
    let mut layers = Layers::default();
    if let Some(text) = main {
        layers.main_file("config.yaml", read(text));
    }
    layers.drop_in("10.conf", read(drop_in));
    layers.flags(&Flags::parse(&sourced(flags.iter().copied(), "flags.env")));
    layers.settings("/var/lib/kubelet").unwrap()
}

fn with_free(gib: u64) -> Case {
    let mut case = Case::healthy();
    case.disk().capacity.bytes = 100 * GIB;
    case.disk().available.bytes = gib * GIB;
    case
}

#[test]
fn thresholds_merge_as_the_kubelet_merges_them() {
    let signals = |settings: Settings| settings.eviction_hard.into_keys().collect::<Vec<_>>().join(" ");
    let partial = "evictionHard: {memory.available: 1Gi}";
    assert_eq!(settings(Some(""), "", &[]).eviction_hard.len(), 5);
    assert_eq!(signals(settings(Some(partial), "", &[])), "memory.available");
    assert_eq!(
        settings(Some(&format!("{partial}\nmergeDefaultEvictionSettings: true")), "", &[])
            .eviction_hard
            .len(),
        5
    );
    assert_eq!(signals(settings(None, "", &[])), "");
    let merged = settings(
        Some(""),
        "evictionHard: {nodefs.available: 1.5Gi, imagefs.available: 0%}",
        &[],
    );
    assert_eq!(
        (merged.eviction_hard.len(), merged.eviction_hard["nodefs.available"]),
        (4, Amount::Count(3 * GIB / 2))
    );
    let flagged = settings(Some(""), "", &["--eviction-hard", "nodefs.available<5%"]);
    assert_eq!(flagged.origin("evictionHard"), "--eviction-hard in flags.env");
    assert_eq!(signals(flagged), "nodefs.available");
}

#[test]
fn a_partial_eviction_hard_is_a_warning_only_if_it_leaves_a_disk_unguarded() {
    let severity = |config: &str| {
        let mut case = Case::healthy();
        *case.settings() = settings(Some(config), "", &[]);
        case.result("disk.eviction-config")
            .findings
            .first()
            .map(|finding| finding.severity)
    };
    assert_eq!(
        severity("evictionHard: {memory.available: 1Gi}"),
        Some(Severity::Warning)
    );
    assert_eq!(severity("evictionHard: {nodefs.available: 10%}"), Some(Severity::Info));
    assert_eq!(
        [
            severity(""),
            severity("evictionHard: {nodefs.available: 0%, imagefs.available: 0%}")
        ],
        [None, None]
    );
}

#[test]
fn a_shared_disk_has_the_higher_threshold_and_a_separate_one_its_own() {
    with_free(19).assert_quiet();
    assert_eq!(
        with_free(15).finds("disk.pressure", "close to").severity,
        Severity::Warning
    );
    let mut case = with_free(14);
    assert_eq!(
        case.finds("disk.pressure", "threshold of 15.0 GiB").severity,
        Severity::Critical
    );

    let mut images = with_free(50).disk().clone();
    images.mount_point = "/images".into();
    images.roles = vec!["imagefs".into()];
    case.disk().roles = vec!["nodefs".into()];
    case.0.disks.seen_mut().unwrap().filesystems.push(images);
    case.assert_quiet();
    case.disk().available.inodes = 10;
    case.finds("disk.pressure", "/var has 10 inodes");
}

#[test]
fn a_disk_is_no_alarm_only_if_image_gc_can_relieve_it() {
    let statuses = |gib: u64, pinned| {
        let mut case = with_free(15);
        case.runtime().images = vec![Image {
            id: "sha256:1".into(),
            bytes: gib * GIB,
            pinned,
            ..Image::default()
        }];
        ["disk.pressure", "disk.image-gc"].map(|check| case.status(check))
    };
    // The margin requires 3 GiB, and the high threshold of image GC 1 GiB.
    with_free(15).finds("disk.image-gc", "cannot bring /var below its high threshold of 85%");
    assert_eq!(statuses(0, false), [Status::Fail, Status::Fail]);
    assert_eq!(statuses(2, false), [Status::Fail, Status::Pass]);
    assert_eq!(statuses(5, false), [Status::Pass, Status::Pass]);
    assert_eq!(statuses(5, true), [Status::Fail, Status::Fail]);
}

#[test]
fn images_go_least_recently_used_first_and_none_without_the_list_of_pods() {
    let mut case = with_free(14);
    let image = |name: &str, pulled, used| Image {
        id: format!("sha256:{name}"),
        names: vec![name.into()],
        pulled_at: Some(pulled),
        used_at: used,
        availability: Some(Availability::Available),
        ..Image::default()
    };
    let images = [
        image("docker.io/library/used-lately:1", case.ago(90_000), Some(case.ago(10))),
        image("docker.io/library/idle:1", case.ago(9000), None),
        image("docker.io/library/nginx:latest", case.ago(9000), None),
        image("registry.k8s.io/pause:3.10", case.ago(9000), None),
    ];
    case.runtime().images.extend(images);
    case.pods()[0].images.push("nginx".into());
    let Action::RemoveImages(RemoveImages { images, .. }) = Action::from(&case.plan("disk.pressure").steps[0]) else {
        panic!()
    };
    assert_eq!(
        images.iter().map(|(_, name)| name.as_str()).collect::<Vec<_>>(),
        ["docker.io/library/idle:1", "docker.io/library/used-lately:1"]
    );
    // `check` knows no last use, and the id that it prints must still approve the agent's plan.
    let agents = case.plan("disk.pressure");
    for image in &mut case.runtime().images {
        image.used_at = None;
    }
    assert_ne!(case.plan("disk.pressure").steps, agents.steps);
    assert_eq!(case.plan("disk.pressure").id, agents.id);
    case.0.pods = Observed::Failed("away".into());
    assert!(case.finds("disk.pressure", "").plan.is_none());
}

#[test]
fn the_forecast_follows_steady_growth_and_ignores_rotation_and_pulls() {
    // `used` gives the MiB in use beyond the baseline, by minute.
    let filling = |used: fn(u64) -> u64| {
        let mut case = with_free(40);
        let available = |minute| Size {
            bytes: 40 * GIB - (used(minute) << 20),
            inodes: 60_000,
        };
        case.disk().samples = (1..60)
            .map(|minute| (case.ago(3600 - i64::try_from(minute).unwrap() * 60), available(minute)))
            .collect();
        case.disk().available = available(60);
        case
    };
    let forecast = |used| {
        filling(used)
            .result("disk.forecast")
            .findings
            .first()
            .map(|finding| finding.evidence["seconds_left"].as_u64().unwrap() / 60)
    };
    assert_eq!(forecast(|minute| minute * 100), Some(196));
    assert!(forecast(|minute| minute * 100 + minute % 5 * 300).is_some_and(|left| (170..220).contains(&left)));
    assert_eq!(
        forecast(|minute| minute * 100 + if minute > 25 { 5000 } else { 0 }),
        Some(146)
    );
    assert_eq!(forecast(|minute| minute % 5 * 2000), None);
    assert_eq!(forecast(|minute| minute % 25 * 500), None);
    assert_eq!(forecast(|minute| minute + if minute > 45 { 15_000 } else { 0 }), None);
    assert_eq!(Case::healthy().status("disk.forecast"), Status::Skipped);

    let mut builder = filling(|minute| minute * 100);
    assert_eq!(builder.status("disk.forecast"), Status::Fail);
    builder.runtime().images.push(Image {
        id: "sha256:1".into(),
        bytes: 40 * GIB,
        ..Image::default()
    });
    builder.assert_quiet();
}

#[test]
fn a_taint_is_explained_whether_it_returned_lingers_or_disagrees() {
    let taint = |free, status: &str, added| {
        let mut case = with_free(free);
        case.settings()
            .minimum_reclaim
            .insert("imagefs.available".into(), Amount::Percent(10.0));
        let pressure = Condition {
            kind: "DiskPressure".into(),
            status: status.into(),
            since: Some(case.ago(600)),
            message: None,
        };
        case.node().conditions.insert(0, pressure);
        case.node().taints = vec![Taint {
            key: DISK_PRESSURE_TAINT.into(),
            time_added: Some(case.ago(added)),
            ..Taint::default()
        }];
        case
    };
    taint(20, "True", 60).finds(
        "disk.taint",
        "has returned, because DiskPressure is still True; it lifts when 5.0 GiB more on /var has been free for 10 s",
    );
    assert_eq!(
        taint(30, "True", 600)
            .finds("disk.taint", "enough is free now")
            .severity,
        Severity::Info
    );
    taint(30, "False", 600).finds("disk.taint", "though DiskPressure is False");
    taint(30, "False", 2).assert_quiet();
}

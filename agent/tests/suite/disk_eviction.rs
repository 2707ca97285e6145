//! When a full disk leads to an eviction, and when safe means come first.

use nodetend::actions::{self, Change};
use nodetend::model::{
    Availability, Category, Grade, Image, Observed, Outcome, Plan, Record, Removable, RemovableKind, Selection, Size,
    Usage, UsageEntry,
};

use crate::disk_growth::{MIB, falling, file, grows};
use crate::fixture::Case;

const GIB: u64 = 1 << 30;

fn gib(count: u64) -> Size {
    Size {
        bytes: count * GIB,
        inodes: 1,
    }
}

/// 4 GiB must be freed, and each of the pods holds that many GiB in an emptyDir.
pub fn full_of_empty_dirs(sizes: &[u64]) -> Case {
    let mut case = Case::healthy();
    case.disk().capacity.bytes = 100 * GIB;
    case.disk().available.bytes = 14 * GIB;
    case.runtime().images.clear();
    let mut usage = Usage::default();
    let pods = case.pods();
    pods.truncate(1);
    for (index, size) in sizes.iter().enumerate() {
        let mut pod = pods[0].clone();
        pod.id.uid = format!("fat-{index}");
        pod.controller = Some("ReplicaSet".into());
        usage.entries.push(UsageEntry {
            category: Category::EmptyDir,
            name: "scratch".into(),
            pod_uid: Some(pod.id.uid.clone()),
            size: gib(*size),
            ..UsageEntry::default()
        });
        pods.push(pod);
    }
    case.disk().usage = Observed::Seen(usage);
    case
}

fn add_file(case: &mut Case, path: &str, size: u64) {
    let file = Removable {
        kind: RemovableKind::PodRemains(String::new()),
        path: path.into(),
        modified_at: case.ago(9000),
        size: gib(size),
    };
    case.disk().removable.push(file);
}

fn add_images(case: &mut Case, count: usize) {
    for number in 0..count {
        let image = Image {
            id: format!("sha256:{number:064}"),
            names: vec![format!("registry.example.com/team/some-service:{number}")],
            bytes: 1,
            pulled_at: Some(case.ago(9000)),
            availability: Some(Availability::Available),
            ..Image::default()
        };
        case.runtime().images.push(image);
    }
}

fn plans(case: &Case) -> Vec<Plan> {
    let findings = case.result("disk.pressure").findings;
    findings.into_iter().filter_map(|finding| finding.plan).collect()
}

fn evicts(case: &Case) -> bool {
    plans(case).iter().any(|plan| plan.grade == Grade::Disruptive)
}

/// Records a run of the present safe plan, which removed nothing.
fn clean_up(case: &mut Case, outcome: Outcome) {
    let mut record = Record::new(case.plan("disk.pressure"), "a test".into(), case.ago(60));
    record.outcome = Some(outcome);
    case.0.history.seen_mut().unwrap().push(record);
}

#[test]
fn with_nothing_safe_to_free_the_pods_that_fill_the_disk_are_evicted() {
    let summary = |sizes: &[u64]| {
        let findings = full_of_empty_dirs(sizes).result("disk.pressure").findings;
        findings.get(1).map(|finding| finding.summary.clone())
    };
    assert!(
        summary(&[1, 30])
            .unwrap()
            .contains("would free 30.0 GiB; the largest part is the emptyDir scratch")
    );
    assert!(summary(&[3, 3]).unwrap().contains("would free 6.0 GiB"));
    assert_eq!(summary(&[1, 1]), None);
}

#[test]
fn even_a_small_clean_up_runs_before_an_eviction() {
    let mut case = full_of_empty_dirs(&[30]);
    add_file(&mut case, "/var/log/pods/a", 1);
    assert!(!evicts(&case));
    clean_up(&mut case, Outcome::Abandoned);
    assert!(!evicts(&case));
    clean_up(&mut case, Outcome::Insufficient);
    assert!(evicts(&case));

    add_file(&mut case, "/var/log/pods/b", 1);
    assert!(
        evicts(&case),
        "a trickle of new files must not put the eviction off for ever"
    );
    add_file(&mut case, "/var/log/pods/c", 2);
    assert!(!evicts(&case), "together they are enough");
}

#[test]
fn what_two_clean_ups_could_not_remove_holds_up_no_eviction() {
    let mut case = full_of_empty_dirs(&[30]);
    add_file(&mut case, &Selection::path_for_all_in("/var/log/pods"), 16);
    for _ in 0..2 {
        assert!(!evicts(&case));
        clean_up(&mut case, Outcome::Insufficient);
    }
    assert!(evicts(&case));

    case.disk().removable[0].modified_at = case.ago(30);
    assert!(
        !evicts(&case),
        "the directory has newer remains than those clean-ups saw"
    );
}

#[test]
fn every_image_is_tried_in_small_plans_before_an_eviction_however_small_it_claims_to_be() {
    let mut case = full_of_empty_dirs(&[30]);
    add_images(&mut case, 400);
    assert_eq!(case.finds("disk.pressure", "").evidence["safe_to_free"], "400 B");
    for _ in 0..4 {
        assert!(!evicts(&case));
        assert!(serde_json::to_vec(&case.plan("disk.pressure")).unwrap().len() < 50 * 1024);
        clean_up(&mut case, Outcome::Insufficient);
    }
    assert!(evicts(&case));
}

#[test]
fn an_incomplete_search_says_why_and_never_leads_to_an_eviction() {
    let gaps: [fn(&mut Case); 3] = [
        |case| case.0.pods = Observed::Failed("the cause".into()),
        |case| case.0.runtime = Observed::Failed("the cause".into()),
        |case| {
            case.disk().removable_partial = true;
            case.disk().removable_partial_reason = Some("the cause".into());
        },
    ];
    for gap in gaps {
        let mut case = full_of_empty_dirs(&[30]);
        assert!(evicts(&case));
        gap(&mut case);
        assert!(!evicts(&case));
        let evidence = case.finds("disk.pressure", "").evidence;
        assert!(evidence["search_incomplete"].as_str().unwrap().ends_with("the cause"));
    }
}

#[test]
fn an_image_of_unknown_origin_holds_up_an_eviction_only_until_it_is_looked_up() {
    let mut case = full_of_empty_dirs(&[30]);
    add_images(&mut case, 1);
    case.runtime().images[0].pulled_at = None;
    assert!(!evicts(&case));
    case.runtime().images[0].origin_checked = true;
    assert!(evicts(&case));
}

#[test]
fn remains_that_only_have_to_grow_older_hold_up_an_eviction_if_they_would_be_enough() {
    let mut case = full_of_empty_dirs(&[30]);
    case.disk().removable_soon = gib(4);
    assert!(!evicts(&case));
    assert_eq!(
        case.finds("disk.pressure", "").evidence["safe_after_orphan_age"],
        "4.0 GiB"
    );
    case.disk().removable_soon = gib(3);
    assert!(evicts(&case));
}

fn get_entries(case: &mut Case) -> &mut Vec<UsageEntry> {
    &mut case.disk().usage.seen_mut().unwrap().entries
}

#[test]
fn no_pod_is_evicted_while_free_space_is_steady_above_the_threshold() {
    let mut case = full_of_empty_dirs(&[60]);
    assert!(evicts(&case));
    case.disk().available.bytes = 17 * GIB;
    assert!(case.finds("disk.pressure", "close to").is_problem());
    assert_eq!(plans(&case), []);
}

#[test]
fn no_pod_is_evicted_when_host_files_fill_or_grow_on_the_disk() {
    let mut one_file = full_of_empty_dirs(&[28]);
    get_entries(&mut one_file).push(file("/var/data", 55 * GIB));
    assert!(!evicts(&one_file));

    let mut many_files = full_of_empty_dirs(&[6]);
    get_entries(&mut many_files).extend((0..15).map(|index| file(&format!("/var/data{index}"), 5 * GIB)));
    assert!(!evicts(&many_files));

    let mut growing_file = full_of_empty_dirs(&[60]);
    grows(&mut growing_file, file("/var/log/app.log", GIB), 50 * MIB);
    assert!(!evicts(&growing_file));
}

#[test]
fn no_pod_is_evicted_when_the_kubelet_would_evict_none() {
    let mut with_unused_images = full_of_empty_dirs(&[60]);
    with_unused_images.runtime().images.push(Image {
        id: "sha256:imported".into(),
        bytes: 2 * GIB,
        origin_checked: true,
        ..Image::default()
    });
    assert!(!evicts(&with_unused_images));

    let mut without_threshold = full_of_empty_dirs(&[60]);
    without_threshold.settings().eviction_hard.clear();
    without_threshold.disk().available.bytes = GIB;
    assert!(!evicts(&without_threshold));
}

#[test]
fn a_growing_pod_is_evicted_only_shortly_before_the_threshold() {
    let evicts_with = |headroom_mib, is_writer| {
        let mut case = full_of_empty_dirs(&[60]);
        let mut source = falling(headroom_mib, 60, |second| second * 5);
        case.disk().available = source.disk().available;
        case.disk().recent = source.disk().recent.clone();
        if is_writer {
            let volume = get_entries(&mut case)[0].clone();
            grows(&mut case, volume, 5 * MIB);
        }
        evicts(&case)
    };
    assert!(evicts_with(400, true));
    assert!(!evicts_with(2500, true));
    assert!(!evicts_with(400, false));
}

#[test]
fn the_guards_of_an_eviction_fail_once_the_threshold_is_no_longer_reached() {
    let mut case = full_of_empty_dirs(&[60]);
    let steps = actions::steps(&plans(&case)[0].steps);
    assert_eq!(steps[0].guard(&case.0), Ok(()));
    case.disk().available.bytes = 17 * GIB;
    assert!(steps[0].guard(&case.0).is_err());
}

#[test]
fn only_as_many_pods_are_evicted_as_the_shortfall_requires() {
    let case = full_of_empty_dirs(&[3, 1, 3, 1]);
    let steps = actions::steps(&plans(&case)[0].steps);
    let evicted = steps.iter().find_map(|step| match step {
        actions::Action::Evict(evict) => Some(Vec::from_iter(evict.pods.iter().map(|pod| pod.uid.as_str()))),
        _ => None,
    });
    assert_eq!(evicted, Some(vec!["fat-0", "fat-2"]));
}

#[test]
fn nothing_is_deleted_for_an_info_finding() {
    let mut case = full_of_empty_dirs(&[]);
    case.disk().available.bytes = 16 * GIB;
    add_file(&mut case, "/var/log/pods/a", 1);
    add_images(&mut case, 1);
    case.runtime().images[0].bytes = 10 * GIB;
    let finding = case.finds("disk.pressure", "close to");
    assert!(!finding.is_problem());
    assert_eq!(finding.plan, None);
}

#[test]
fn an_image_whose_registry_was_not_queried_is_not_removed() {
    let mut case = full_of_empty_dirs(&[]);
    let pulled_at = Some(case.ago(9000));
    case.runtime().images.push(Image {
        id: "sha256:1".into(),
        names: vec!["registry.example.com/app:1".into()],
        pulled_at,
        ..Image::default()
    });
    assert_eq!(plans(&case), []);
}

#[test]
fn rotated_logs_are_deleted_only_near_the_threshold_or_while_free_space_falls() {
    let plan_count = |free_mib: u64, is_falling| {
        let mut case = full_of_empty_dirs(&[]);
        case.disk().available.bytes = free_mib * MIB;
        if is_falling {
            case.disk().recent = falling(free_mib - 15 * 1024, 60, |second| second * 5)
                .disk()
                .recent
                .clone();
        }
        add_file(&mut case, "/var/log/pods/a/app/0.log.20260101-000000", 4);
        case.disk().removable[0].kind = RemovableKind::RotatedContainerLog;
        plans(&case).len()
    };
    assert_eq!(plan_count(17 * 1024, false), 0);
    assert_eq!(plan_count(17 * 1024, true), 1);
    assert_eq!(plan_count(16 * 1024, false), 1);
}

#[test]
fn an_image_that_its_registry_does_not_serve_is_kept_with_the_reason() {
    let mut case = full_of_empty_dirs(&[]);
    add_images(&mut case, 2);
    case.runtime().images[0].availability = Some(Availability::Unreachable);
    let finding = case.finds("disk.pressure", "");
    assert_eq!(
        finding.evidence["images_kept"],
        "registry.example.com/team/some-service:0 (the request to its registry failed)"
    );
    let steps = actions::describe(&finding.plan.unwrap().steps);
    assert!(
        steps[0].contains("some-service:1") && !steps[0].contains("some-service:0"),
        "{steps:?}"
    );
}

#[test]
fn no_check_can_attach_a_deleting_plan_to_an_info_finding() {
    use nodetend::checks::{Entry, Registry};
    use nodetend::model::{Finding, Severity};

    let mut case = full_of_empty_dirs(&[]);
    add_file(&mut case, "/var/log/pods/a", 1);
    for (severity, has_plan) in [(Severity::Info, false), (Severity::Warning, true)] {
        let plan = case.plan("disk.pressure");
        let entry = Entry {
            run: std::sync::Arc::new(move |_| Ok(vec![Finding::new(severity, "a", "b").plan(plan.clone())])),
            ..Registry::built_in().entries()[0].clone()
        };
        assert_eq!(entry.evaluate(&case.0).findings[0].plan.is_some(), has_plan);
    }
}

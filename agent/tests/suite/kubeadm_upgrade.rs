//! A node between `kubeadm upgrade` and the restart of its kubelet, with every repair allowed and the default timings.

use nodetend::model::{ConfigChange, NextStart, Observed, Severity, keys};

use crate::fixture::Case;

const CHECK: &str = "kubelet.restart-pending";
const MINUTE: i64 = 60;
const DAY: i64 = 24 * 60 * MINUTE;

fn next(case: &mut Case) -> &mut NextStart {
    case.kubelet().next.seen_mut().unwrap()
}

fn allow_everything(case: &mut Case) {
    let annotations = &mut case.node().annotations;
    annotations.insert(keys::REPAIR.into(), "all".into());
    annotations.insert(keys::ALLOW_DISRUPTION.into(), "true".into());
}

/// kubeadm rewrote the config this many seconds ago, and the old kubelet still runs.
fn upgraded(seconds: i64) -> Case {
    let mut case = Case::healthy();
    allow_everything(&mut case);
    case.kubelet().binaries[0].version = Observed::Seen("v1.33.4".into());
    let then = case.ago(seconds);
    let next = next(&mut case);
    next.kubeadm_upgraded_at = Some(then);
    next.changed_at = then;
    next.config_change = Some(ConfigChange {
        file: "/var/lib/kubelet/config.yaml".into(),
        certain: true,
        settings: vec!["maxPods".into()],
    });
    case
}

fn install_new_kubelet(case: &mut Case, seconds_ago: i64) {
    case.kubelet().binaries[0].version = Observed::Seen("v1.34.3".into());
    case.kubelet().process.as_mut().unwrap().exe_replaced = true;
    next(case).changed_at = case.ago(seconds_ago);
}

fn withheld(case: &Case, check: &str) -> Option<String> {
    case.finds(check, "").repair.unwrap().withheld
}

#[test]
fn an_upgrade_that_makes_progress_is_information_only() {
    let case = upgraded(29 * MINUTE);
    case.assert_quiet();
    let finding = case.finds(CHECK, "`kubeadm upgrade` has run; settings in");
    assert!(finding.fix[0].contains("install that first"), "{:?}", finding.fix);

    let mut case = upgraded(DAY);
    install_new_kubelet(&mut case, MINUTE);
    case.assert_quiet();
    let finding = case.finds(CHECK, "was replaced by v1.34.3");
    assert!(finding.fix[1].starts_with("kubectl drain"), "{:?}", finding.fix);
}

#[test]
fn an_upgrade_that_has_stalled_is_a_warning_and_still_left_to_the_operator() {
    for drained in [false, true] {
        for has_new_kubelet in [false, true] {
            let mut case = upgraded(DAY);
            case.node().unschedulable = drained;
            if has_new_kubelet {
                install_new_kubelet(&mut case, 31 * MINUTE);
            }
            assert_eq!(case.finds(CHECK, "kubeadm upgrade").severity, Severity::Warning);
            let reason = withheld(&case, CHECK).unwrap();
            assert!(reason.contains("left to whoever ran it"), "{reason}");
        }
    }
}

#[test]
fn the_same_change_by_another_hand_warns_at_once_and_is_repaired_after_the_wait() {
    let mut case = upgraded(MINUTE);
    next(&mut case).kubeadm_upgraded_at = None;
    assert_eq!(case.finds(CHECK, "maxPods").severity, Severity::Warning);
    next(&mut case).changed_at = case.ago(31 * MINUTE);
    assert_eq!(withheld(&case, CHECK), None);
}

#[test]
fn a_stale_unit_is_repaired_only_once_kubeadm_has_been_done_for_a_while() {
    let mut case = Case::example("stale-kubelet-unit");
    allow_everything(&mut case);
    next(&mut case).kubeadm_upgraded_at = Some(case.ago(MINUTE));
    let reason = withheld(&case, "kubelet.exec-start").unwrap();
    assert!(reason.contains("an upgrade may be under way"), "{reason}");
    next(&mut case).kubeadm_upgraded_at = Some(case.ago(31 * MINUTE));
    assert_eq!(withheld(&case, "kubelet.exec-start"), None);
}

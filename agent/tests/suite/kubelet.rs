use nodetend::facts::kubelet::skew;
use nodetend::model::{
    Certificate, CertificateRole, Grade, Mount, MountState, Observed, Rejection, RuntimeFault, RuntimeFaultKind,
    Severity, Status, Version,
};

use crate::fixture::Case;

fn upgrade(from: &str, to: &str, api: &str) -> Case {
    let mut case = Case::example("stale-kubelet-unit");
    for binary in &mut case.kubelet().binaries {
        let version = if binary.real_path() == "/usr/bin/kubelet" {
            from
        } else {
            to
        };
        binary.version = Observed::Seen(version.into());
    }
    case.0.api_version = Observed::Seen(api.into());
    case
}

#[test]
fn the_versions_decide_the_grade_and_what_is_forbidden() {
    let plan = |from, to, api| upgrade(from, to, api).plan("kubelet.exec-start");
    let patch = plan("v1.33.4", "v1.33.5", "v1.34.3");
    assert_eq!((patch.grade, patch.blocked), (Grade::Safe, None));
    let minor = plan("v1.33.4", "v1.34.3", "v1.34.3");
    assert_eq!((minor.grade, minor.blocked), (Grade::Disruptive, None));
    assert!(
        plan("v1.32.0", "v1.34.3", "v1.34.3")
            .blocked
            .unwrap()
            .contains("skips a minor")
    );
    assert!(
        plan("v1.34.1", "v1.34.4", "v1.34.3")
            .blocked
            .unwrap()
            .contains("newer than the API server")
    );

    let staged = upgrade("v1.33.4", "v1.34.3", "v1.33.4");
    staged.assert_quiet();
    assert_eq!(staged.finds("kubelet.exec-start", "v1.34.3").severity, Severity::Info);
    assert_eq!(
        upgrade("v1.34.3", "v1.33.4", "v1.34.3")
            .result("kubelet.exec-start")
            .findings,
        [] as [nodetend::model::Finding; 0]
    );
}

#[test]
fn a_newer_kubelet_that_no_unit_file_names_is_only_information() {
    let mut case = Case::example("stale-kubelet-unit");
    case.kubelet().exec_starts.remove(0);
    case.assert_quiet();
    case.finds("kubelet.exec-start", "/usr/local/bin/kubelet is v1.34.3");
}

#[test]
fn the_repair_is_not_offered_on_a_managed_or_read_only_node() {
    let changes: [fn(&mut Case); 3] = [
        |case| case.host().distribution = "eks".into(),
        |case| case.host().etc_read_only = true,
        |case| {
            case.kubelet().exec_starts.last_mut().unwrap().file =
                "/etc/systemd/system/kubelet.service.d/zzz.conf".into();
        },
    ];
    for change in changes {
        let mut case = Case::example("stale-kubelet-unit");
        change(&mut case);
        assert!(
            case.finds("kubelet.exec-start", "starts /usr/bin/kubelet")
                .plan
                .is_none()
        );
    }
}

#[test]
fn whatever_could_keep_the_kubelet_from_returning_blocks_its_restart() {
    let blocked = |change: fn(&mut Case)| {
        let mut case = Case::example("stale-kubelet-unit");
        change(&mut case);
        case.plan("kubelet.exec-start").blocked.unwrap()
    };
    let rejected = blocked(|case| {
        let rejection = Rejection {
            what: "flag --old".into(),
            why: String::new(),
            file: "/etc/default/kubelet".into(),
        };
        case.kubelet().binaries[0].rejects = Observed::Seen(vec![rejection]);
    });
    assert!(rejected.contains("rejects the flag --old"));
    let hung = blocked(|case| {
        case.0.mounts = Observed::Seen(vec![Mount {
            source: "nas:/a".into(),
            fs_type: "nfs".into(),
            paths: vec!["/a".into()],
            state: MountState::Probing,
        }]);
    });
    assert!(hung.contains("nas:/a does not answer"));
    let replaced = blocked(|case| {
        case.kubelet().process.as_mut().unwrap().exe_replaced = true;
        case.node().kubelet_version = "v1.33.1".into();
    });
    assert!(replaced.contains("an undo could not restore it"));
    assert!(blocked(|case| case.pods().iter_mut().for_each(|pod| pod.controller = None)).contains("has no controller"));
}

#[test]
fn a_replaced_binary_is_never_restarted_into_a_downgrade() {
    let mut case = Case::healthy();
    case.kubelet().process.as_mut().unwrap().exe_replaced = true;
    case.kubelet().binaries[0].version = Observed::Seen("v1.33.4".into());
    case.assert_quiet();
    case.kubelet().binaries[0].version = Observed::Seen("v1.33.1".into());
    assert!(
        case.plan("kubelet.restart-pending")
            .blocked
            .unwrap()
            .contains("downgrade")
    );
}

#[test]
fn a_restart_into_settings_that_could_turn_pods_out_is_disruptive() {
    let grade = |change: fn(&mut nodetend::model::Settings)| {
        let mut case = Case::healthy();
        case.kubelet().binaries[0].version = Observed::Seen("v1.33.4".into());
        let next = case.kubelet().next.seen_mut().unwrap();
        next.config_change = Some(nodetend::model::ConfigChange {
            file: "/c".into(),
            certain: true,
            settings: vec!["maxPods".into()],
        });
        change(next.settings.as_mut().unwrap());
        case.plan("kubelet.restart-pending").grade
    };
    assert_eq!(grade(|settings| settings.max_pods = 200), Grade::Safe);
    assert_eq!(grade(|settings| settings.max_pods = 5), Grade::Disruptive);
    assert_eq!(grade(|settings| settings.admission = "other".into()), Grade::Disruptive);
}

#[test]
fn the_repair_waits_while_an_upgrade_tool_has_the_node_cordoned() {
    let mut case = Case::example("stale-kubelet-unit");
    case.node().unschedulable = true;
    assert_eq!(case.plan("kubelet.exec-start").blocked, None);
    case.kubelet().binaries[0].changed_at = case.ago(60);
    assert!(
        case.plan("kubelet.exec-start")
            .blocked
            .unwrap()
            .contains("an upgrade may be under way")
    );
}

#[test]
fn flags_that_differ_are_a_warning_only_if_a_file_is_newer_than_the_process() {
    let mut case = Case::healthy();
    case.kubelet().next.seen_mut().unwrap().changed_flags =
        nodetend::parse::flags::sourced(["--node-ip"], "/etc/default/kubelet");
    case.assert_quiet();
    case.kubelet().next.seen_mut().unwrap().changed_at = case.ago(60);
    assert_eq!(
        case.finds("kubelet.restart-pending", "--node-ip (/etc/default/kubelet)")
            .severity,
        Severity::Warning
    );
}

#[test]
fn cgroup_v1_stops_a_kubelet_from_1_35_unless_it_is_told_otherwise() {
    let mut case = Case::healthy();
    case.host().cgroup_v1 = true;
    case.assert_quiet();
    case.kubelet().binaries[0].version = Observed::Seen("v1.35.0".into());
    case.finds("kubelet.next-start", "cgroup v1");
    case.kubelet()
        .next
        .seen_mut()
        .unwrap()
        .settings
        .as_mut()
        .unwrap()
        .fail_cgroup_v1 = Some(false);
    case.assert_quiet();
}

#[test]
fn skew_follows_the_policy_of_the_kubelets_version() {
    let judge = |kubelet, api| {
        skew(Version::parse(kubelet).unwrap(), Version::parse(api).unwrap()).map(|(severity, _)| severity)
    };
    assert_eq!(judge("v1.32.9-eks-5d4a308", "v1.34.1-eks-aaa"), None);
    assert_eq!(judge("v1.34.9+k3s1", "v1.34.1+k3s1"), None);
    assert_eq!(judge("v1.31.0-gke.100", "v1.34.1"), Some(Severity::Info));
    assert_eq!(judge("v1.30.0", "v1.34.1"), Some(Severity::Warning));
    assert_eq!(judge("v1.24.0", "v1.27.1"), Some(Severity::Warning));
    let mut case = Case::healthy();
    case.node().kubelet_version = "v1.35.0+rke2r1".into();
    case.finds("kubelet.version-skew", "is newer than the API server");
}

#[test]
fn a_certificate_is_late_only_after_its_rotation_was_due() {
    let status = |age: i64, left: i64| {
        let mut case = Case::healthy();
        let certificate = Certificate {
            role: CertificateRole::Client,
            file: "/c".into(),
            not_before: case.ago(age * 3600),
            not_after: case.ago(-left * 3600),
        };
        case.kubelet().certificates = Observed::Seen(vec![certificate]);
        case.result("kubelet.certificates")
            .findings
            .first()
            .map(|finding| finding.severity)
    };
    assert_eq!([status(8000, 700), status(20, 4)], [None, None]);
    assert_eq!(
        [status(8600, 100), status(8800, -1)],
        [Some(Severity::Warning), Some(Severity::Critical)]
    );
}

#[test]
fn nobody_is_told_to_wait_for_the_renewal_of_an_expired_client_certificate() {
    let advice = |role| {
        let mut case = Case::healthy();
        let certificate = Certificate {
            role,
            file: "/c".into(),
            not_before: case.ago(7200),
            not_after: case.ago(3600),
        };
        case.kubelet().certificates = Observed::Seen(vec![certificate]);
        case.finds("kubelet.certificates", "expired").fix.remove(0)
    };
    assert!(advice(CertificateRole::Client).contains("a new kubeconfig"));
    assert!(advice(CertificateRole::Authority).contains("CA has to be replaced"));
    assert!(advice(CertificateRole::Serving).starts_with("kubectl get csr"));
}

#[test]
fn a_slow_shutdown_is_no_fault_and_starts_no_repair() {
    let mut case = Case::example("rejoined-node");
    case.node()
        .annotations
        .insert("nodetend.io/repair".into(), "all".into());
    case.kubelet().process = None;
    let since = case.ago(90);
    case.0.runtime_fault = Some(RuntimeFault {
        socket: "/s".into(),
        kind: RuntimeFaultKind::Down,
        since: Some(since),
    });
    let unit = case.0.unit.seen_mut().unwrap();
    unit.active_state = "inactive".into();
    unit.state_since = since;
    unit.system_stopping = true;
    for check in ["kubelet.service", "kubelet.runtime"] {
        let result = case.result(check);
        assert_eq!(result.status, Status::Unknown);
        assert!(result.reason.unwrap().ends_with("the node is shutting down"));
    }
    let repair = case.finds("network.bridge-address", "").repair.unwrap();
    assert_eq!(repair.withheld.unwrap(), "the node is shutting down");
}

#[test]
fn without_an_answer_from_systemd_a_missing_kubelet_is_a_fault_once_the_node_is_not_ready() {
    let mut case = Case::healthy();
    case.kubelet().process = None;
    case.0.unit = Observed::Failed("the bus is gone".into());
    assert_eq!(case.status("kubelet.service"), Status::Unknown);
    for condition in &mut case.node().conditions {
        condition.status = "Unknown".into();
    }
    case.finds("kubelet.service", "no kubelet is running");
    case.0.node = Observed::Failed("no answer".into());
    case.finds("kubelet.service", "no kubelet is running");
}

#[test]
fn a_stopped_kubelet_or_runtime_is_a_fault_once_it_has_lasted() {
    let mut case = Case::healthy();
    case.kubelet().process = None;
    let since = case.ago(5);
    let unit = case.0.unit.seen_mut().unwrap();
    unit.active_state = "inactive".into();
    unit.state_since = since;
    case.0.runtime_fault = Some(RuntimeFault {
        socket: "/s".into(),
        kind: RuntimeFaultKind::Down,
        since: Some(since),
    });
    assert_eq!(
        (case.status("kubelet.service"), case.status("kubelet.runtime")),
        (Status::Unknown, Status::Unknown)
    );
    case.0.taken_at = case.ago(-60);
    assert_eq!(
        case.finds("kubelet.service", "kubelet.service is inactive: nothing listens")
            .caused_by
            .as_deref(),
        Some("kubelet.runtime")
    );
    case.kubelet().joined = false;
    assert_eq!(case.status("kubelet.service"), Status::Skipped);
}

#[test]
fn a_kubelet_that_takes_its_driver_from_the_runtime_cannot_mismatch() {
    let mut case = Case::healthy();
    case.runtime().cgroup_driver = Some("systemd".into());
    case.finds("kubelet.runtime", "containerd uses systemd");
    case.runtime().announces_driver = true;
    case.assert_quiet();
}

#[test]
fn a_disruptive_restart_drains_first_and_a_safe_one_does_not() {
    for (max_pods, first_step) in [(5, "cordon the Node"), (200, "reload systemd")] {
        let mut case = Case::healthy();
        case.kubelet().binaries[0].version = Observed::Seen("v1.33.4".into());
        let next = case.kubelet().next.seen_mut().unwrap();
        next.config_change = Some(nodetend::model::ConfigChange {
            file: "/c".into(),
            certain: true,
            settings: vec!["maxPods".into()],
        });
        next.settings.as_mut().unwrap().max_pods = max_pods;
        assert_eq!(
            nodetend::actions::describe(&case.plan("kubelet.restart-pending").steps)[0],
            first_step
        );
    }
}

#[test]
fn no_restart_is_planned_or_advised_that_would_kill_a_pod_over_a_changed_label() {
    for (tier, is_blocked) in [("db", false), ("database", true)] {
        let mut case = Case::example("stale-kubelet-unit");
        case.node().scheduling_labels = [("tier".into(), tier.into())].into();
        let requirements =
            nodetend::model::selector::NodeRequirements::new([("tier".into(), "db".into())].into(), None);
        case.pods()[0].node_requirements = requirements.map(Box::new);
        let blocked = case.plan("kubelet.exec-start").blocked;
        assert_eq!(
            blocked.as_ref().map(|reason| reason.contains("nodeSelector tier=db")),
            is_blocked.then_some(true)
        );
        let fix = case.result("kubelet.exec-start").findings.remove(0).fix;
        let restarts = fix
            .iter()
            .any(|line| !line.starts_with('#') && line.contains("systemctl restart"));
        assert_eq!(restarts, !is_blocked, "{fix:?}");
    }
}

#[test]
fn the_advised_drain_has_a_warning_and_is_a_comment_if_a_pod_forbids_eviction() {
    let mut case = Case::example("stale-kubelet-unit");
    let list_advice = |case: &Case| case.result("kubelet.exec-start").findings.remove(0).fix;
    assert!(
        list_advice(&case)
            .concat()
            .contains("check that each has a destination")
    );
    case.pods()[0].controller = Some("Job".into());
    let fix = list_advice(&case);
    assert!(
        fix.iter()
            .all(|line| line.starts_with('#') || !line.contains("drain") && !line.contains("restart")),
        "{fix:?}"
    );
}

#[test]
fn an_error_of_the_flag_or_config_parser_quotes_no_input() {
    for (error, expected) in [
        (r#"err="unknown command PLANTED""#, "unknown command [redacted]"),
        (
            r#"invalid argument "PLANTED" for "--manifest-url-header" flag: malformed pair PLANTED"#,
            "for --manifest-url-header",
        ),
        (
            r#"err="failed to parse kubelet flag: invalid argument \"PLANTED\" for \"--node-labels\" flag: x""#,
            "for --node-labels",
        ),
        (
            r#"invalid value "PLANTED" for flag -address: parse error"#,
            "for --address",
        ),
        (
            "yaml: unknown anchor 'PLANTED' referenced",
            "unknown anchor '[redacted]' referenced",
        ),
        (
            "yaml: line 3: cannot unmarshal !!str `PLANTED` into int",
            "`[redacted]` into int",
        ),
        ("unknown shorthand flag: 'P' in -PLANTED", "unknown shorthand flag"),
        (
            "mount: invalid argument for /var/lib/kubelet",
            "invalid argument for /var/lib/kubelet",
        ),
    ] {
        let quoted = nodetend::parse::error_words::telling(error);
        assert!(quoted.contains(expected) && !quoted.contains("PLANTED"), "{quoted}");
    }
}

//! What a silence takes out, and what it leaves.

use nodetend::config::parse_silence;
use nodetend::model::{IPV4_FORWARD, Report, RuntimeFault, RuntimeFaultKind, Severity, Status, keys};
use nodetend::policy::{Silences, assess, decide_from};
use nodetend::report::publish::{Summary, conditions};
use proptest::prelude::*;
use serde_json::json;

use crate::fixture::{Case, seeded};

const BRIDGE: &str = "network.bridge-address";
const KNOWN: &str = "{until: 2999-01-31, reason: known}";

fn silenced(mut case: Case, check: &str, value: &str) -> Case {
    let annotations = &mut case.node().annotations;
    annotations.insert(format!("{}{check}", keys::SILENCE_PREFIX), value.into());
    annotations.insert(keys::REPAIR.into(), "all".into());
    case
}

fn rejoined(value: &str) -> Case {
    silenced(Case::example("rejoined-node"), BRIDGE, value)
}

fn status(report: &Report, check: &str) -> Status {
    report.check(check).unwrap().status
}

#[test]
fn a_silenced_finding_stays_visible_and_is_neither_a_problem_nor_repaired() {
    let mut case = rejoined(KNOWN);
    let plan = case.plan(BRIDGE);
    case.node().annotations.insert(keys::APPROVE.into(), plan.id.clone());
    let mut report = assess(&case.0);
    report.narrow_to(&["network".to_owned().into()]);
    assert_eq!(status(&report, BRIDGE), Status::Silenced);
    assert!(!report.has_problems());
    assert_eq!(
        (conditions(&report)[0].status, conditions(&report)[0].reason.as_str()),
        ("False", "Silenced")
    );
    let summary = Summary::of(&report, None, std::time::Duration::ZERO);
    assert_eq!((summary.findings.len(), summary.silenced.len()), (0, 1));
    assert_eq!(summary.own_network_fault(), Some(BRIDGE));
    assert!(
        decide_from(&plan, &case.0)
            .unwrap_err()
            .reason
            .contains("silenced until 2999-01-31 00:00Z: known")
    );
}

#[test]
fn it_ends_at_its_time() {
    let case = rejoined(&json!({"until": Case::example("rejoined-node").ago(0), "reason": "known"}).to_string());
    assert_eq!(status(&assess(&case.0), BRIDGE), Status::Fail);
    assert!(decide_from(&case.plan(BRIDGE), &case.0).is_ok());
}

#[test]
fn a_finding_with_another_subject_alerts() {
    for (subject, wanted) in [
        ("cni0 10.244.0.1/24", Status::Silenced),
        ("cni0 10.0.0.1/24", Status::Fail),
    ] {
        let value = json!({"until": "2999-01-31", "reason": "known", "subjects": [subject]});
        assert_eq!(status(&assess(&rejoined(&value.to_string()).0), BRIDGE), wanted);
    }
}

#[test]
fn a_known_warning_alerts_again_once_it_is_critical() {
    let case = rejoined("{until: 2999-01-31, reason: known, unlessCritical: true}");
    assert_eq!(status(&assess(&case.0), BRIDGE), Status::Fail);
}

#[test]
fn a_node_that_is_not_ready_is_not_silenced_with_its_cause() {
    let mut case = silenced(Case::healthy(), "kubelet.runtime", KNOWN);
    case.0.runtime_fault = Some(RuntimeFault {
        socket: "/run/containerd/containerd.sock".into(),
        kind: RuntimeFaultKind::Down,
        since: None,
    });
    for condition in &mut case.node().conditions {
        condition.status = "False".into();
    }
    let unsilenced = nodetend::checks::run(&case.0);
    assert_eq!(
        unsilenced.check("kubelet.ready").unwrap().findings[0]
            .caused_by
            .as_deref(),
        Some("kubelet.runtime")
    );
    let report = assess(&case.0);
    assert_eq!(
        (status(&report, "kubelet.runtime"), status(&report, "kubelet.ready")),
        (Status::Silenced, Status::Fail)
    );
}

#[test]
fn an_effect_is_silent_with_its_cause_unless_it_is_worse() {
    let mut case = silenced(Case::example("full-disk"), "disk.pressure", KNOWN);
    let silences = Silences::read(&case.node().clone(), &case.0.config, case.0.taken_at);
    for (cause, wanted) in [
        (Severity::Critical, Status::Silenced),
        (Severity::Warning, Status::Fail),
    ] {
        let mut report = nodetend::checks::run(&case.0);
        for check in &mut report.checks {
            match check.id.as_str() {
                "disk.pressure" => check.findings[0].severity = cause,
                "disk.image-gc" => check.findings[0].severity = Severity::Critical,
                _ => {}
            }
        }
        silences.apply(&mut report);
        assert_eq!(status(&report, "disk.image-gc"), wanted);
        // A problem must not hide behind a silent cause.
        let effect = &report.check("disk.image-gc").unwrap().findings[0];
        assert_eq!(effect.caused_by.is_none(), effect.is_problem());
    }
}

#[test]
fn it_works_as_people_type_it() {
    for value in [
        "\u{feff}Until: 2999-01-31\r\nREASON: known  # ticket 42\r\n",
        "  {until: '2999-01-31T01:00:00+01:00', reason: \"known\"}\n",
        "{\"until\":\u{a0}\"2999-01-31\", \"reason\": \"known\"}",
    ] {
        assert_eq!(parse_silence(value), parse_silence(KNOWN), "{value}");
    }
    let shouted = silenced(Case::example("rejoined-node"), "Network.Bridge-Address", KNOWN);
    assert_eq!(status(&assess(&shouted.0), BRIDGE), Status::Silenced);
}

#[test]
fn a_mistake_silences_nothing_names_its_cause_and_holds_repairs_back() {
    for (check, value, words) in [
        ("network.forwarding", "true", "no `until` and `reason`"),
        ("network.forwarding", "{until: 2999-01-31}", "reason"),
        ("network.forwarding", "{until: next week, reason: x}", "is not a date"),
        (
            "network.forwarding",
            "{until: 2999-01-31, reason: x, subject: []}",
            "subject",
        ),
        (
            "network.forwarding",
            "{schema: 2, until: 2999-01-31, reason: x}",
            "newer nodetend",
        ),
        ("network.forwarding", &"x".repeat(20_000), "longer than"),
        ("network.forwardng", KNOWN, "did you mean `network.forwarding`"),
    ] {
        let mut case = silenced(Case::healthy(), check, value);
        case.host().sysctls.insert(IPV4_FORWARD.into(), "0".into());
        let report = assess(&case.0);
        assert_eq!(status(&report, "network.forwarding"), Status::Fail);
        assert!(
            report.permission_errors.concat().contains(words),
            "{:?}",
            report.permission_errors
        );
        assert!(decide_from(&case.plan("network.forwarding"), &case.0).is_err());
    }
}

#[test]
fn the_obvious_annotation_points_to_the_command() {
    let mut case = Case::healthy();
    case.node()
        .annotations
        .insert("nodetend.io/silence".into(), BRIDGE.into());
    assert!(assess(&case.0).permission_errors[0].contains("`nodetend silence`"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_reason_comes_back_whole_and_no_value_panics(reason in "[^\\s\u{feff}]\\PC{0,40}[^\\s]", value in any::<String>()) {
        let reason = nodetend::text::clean(&reason);
        let written = json!({"until": "2999-01-31", "reason": reason}).to_string();
        prop_assert_eq!(parse_silence(&written).unwrap().reason, reason.replace('\u{a0}', " "));
        let _any_verdict = parse_silence(&value);
    }
}

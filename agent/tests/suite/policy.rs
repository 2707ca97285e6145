use jiff::Timestamp;
use nodetend::actions::{self, Action, Cordon, ReloadSystemd, Uncordon};
use nodetend::config::Config;
use nodetend::model::{Grade, Node, Outcome, Plan, Pod, Record, Taint, keys};
use nodetend::policy::{Basis, Situation, Withheld};
use proptest::prelude::*;
use proptest::sample::select;

use crate::fixture::seeded;

/// A Saturday, 01:30 in Berlin.
const NOW: &str = "2026-06-06T01:30:00+02:00";

fn now() -> Timestamp {
    NOW.parse().unwrap()
}

pub fn plan(checks: &[&str], grade: Grade) -> Plan {
    actions::plan("n1", checks, grade, vec![ReloadSystemd.into()])
}

fn decide(plan: &Plan, node: &Node, config: &Config, history: &[Record], now: Timestamp) -> Result<Basis, Withheld> {
    Situation {
        node,
        pods: &[],
        config,
        history,
        now,
    }
    .decide(plan)
}

fn node(annotations: &[(&str, &str)], policy: Option<&str>) -> Node {
    let annotations = annotations
        .iter()
        .map(|(key, value)| ((*key).into(), (*value).into()))
        .collect();
    Node {
        name: "n1".into(),
        annotations,
        labels: policy
            .map(|name| (keys::POLICY.into(), name.into()))
            .into_iter()
            .collect(),
        ..Node::default()
    }
}

/// A value of `repair`, with what it means by the design: the checks that it covers, or `None` if it forbids everything.
const SCOPES: [(&str, Option<&[&str]>); 11] = [
    ("all", Some(&["network.mtu", "network.forwarding", "disk.pressure"])),
    ("network", Some(&["network.mtu", "network.forwarding"])),
    (
        " Network ,\r\n\"DISK.pressure\" # ticket 7",
        Some(&["network.mtu", "network.forwarding", "disk.pressure"]),
    ),
    ("network.mtu", Some(&["network.mtu"])),
    ("kubelet", Some(&[])),
    ("", Some(&[])),
    ("# all", Some(&[])),
    ("none", None),
    ("all, NONE", None),
    ("all,nnoe", None),
    ("true", None),
];

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: seeded().cases * 20, ..seeded() })]

    #[test]
    fn a_plan_runs_exactly_when_the_design_allows_it(
        repair in proptest::option::of(select(&SCOPES[..])),
        disruption in proptest::option::of(select(&["true", " True ", "false", "ture"][..])),
        approve in proptest::option::of(select(&["this", "00000000", "all"][..])),
        label in proptest::option::weighted(0.7, select(&["own", "OWN", "own", "missing"][..])),
        policy_scope in select(&SCOPES[..5]),
        (policy_disrupts, window_open, disruptive) in any::<(bool, bool, bool)>(),
        (blocked, stray_key) in (proptest::bool::weighted(0.1), proptest::bool::weighted(0.1)),
        checks in proptest::sample::subsequence(&["network.mtu", "network.forwarding", "disk.pressure"][..], 1..3),
    ) {
        let plan = plan(&checks, if disruptive { Grade::Disruptive } else { Grade::Safe }).blocked_by(blocked.then(|| "no".into()));
        let window = format!("{{from: '{}', to: '03:00', zone: Europe/Berlin}}", if window_open { "01:00" } else { "02:00" });
        let scopes = policy_scope.1.unwrap().join(",");
        let config = nodetend::checks::parse_config(format!("policies: {{own: {{repair: [{scopes}], allowDisruption: {policy_disrupts}, windows: [{window}]}}}}").as_bytes()).unwrap();
        let annotations = [
            repair.map(|(text, _)| (keys::REPAIR, text)),
            disruption.map(|text| (keys::ALLOW_DISRUPTION, text)),
            approve.map(|text| (keys::APPROVE, if text == "this" { plan.id.as_str() } else { text })),
            stray_key.then_some(("nodetend.io/repiar", "none")),
        ];
        let node = node(&annotations.into_iter().flatten().collect::<Vec<_>>(), label);

        let forbidden = blocked || stray_key || repair.is_some_and(|(_, covered)| covered.is_none())
            || disruption == Some("ture") || approve == Some("all") || label == Some("missing");
        let by_policy = repair.is_none() && label.is_some();
        let covered = repair.or(by_policy.then_some(policy_scope)).and_then(|(_, covered)| covered).unwrap_or_default();
        let may_disrupt = disruption.map_or(by_policy && policy_disrupts, |text| text != "false");
        let standing = checks.iter().all(|check| covered.contains(check)) && (may_disrupt || !disruptive) && (window_open || !by_policy);
        let decision = decide(&plan, &node, &config, &[], now());
        prop_assert_eq!(decision.is_ok(), !forbidden && (approve == Some("this") || standing), "{:?}", decision);
    }

    #[test]
    fn no_text_without_a_scope_in_it_allows_anything(key in "nodetend\\.io/(repair|allow-disruption|[a-z-]{0,12})", value in "\\PC{0,30}") {
        prop_assume!(!["all", "network"].iter().any(|word| value.to_lowercase().contains(word)));
        prop_assert!(decide(&plan(&["network.mtu"], Grade::Safe), &node(&[(&key, &value)], None), &Config::default(), &[], now()).is_err());
    }
}

fn config(text: &str) -> Config {
    nodetend::checks::parse_config(text.as_bytes()).unwrap()
}

const NIGHTLY: &str = "policies: {nightly: {repair: [disk], windows: [{from: '22:00', to: '23:00', zone: UTC}]}}";

fn suggested(plan: &Plan, node: &Node) -> Vec<String> {
    let withheld = decide(plan, node, &config(NIGHTLY), &[], now()).unwrap_err();
    let settings = |command: &String| command.replace("kubectl annotate --overwrite node n1 ", "");
    withheld.allow.iter().map(settings).collect()
}

#[test]
fn a_suggested_command_keeps_what_is_allowed_already() {
    let safe = plan(&["network.forwarding"], Grade::Safe);
    assert_eq!(
        suggested(&safe, &node(&[(keys::REPAIR, "disk")], None))[0],
        "nodetend.io/repair=disk,network"
    );
    let disruptive = plan(&["kubelet.exec-start"], Grade::Disruptive);
    assert_eq!(
        suggested(&disruptive, &node(&[], None))[0],
        "nodetend.io/repair=kubelet nodetend.io/allow-disruption=true"
    );
}

#[test]
fn only_an_approval_is_suggested_where_a_standing_permission_would_allow_more_than_it_says() {
    let safe = plan(&["network.forwarding"], Grade::Safe);
    let disruptive = plan(&["kubelet.exec-start"], Grade::Disruptive);
    let cases = [
        // The annotation would replace the policy, and drop its window.
        (&safe, node(&[], Some("nightly"))),
        // Network repairs would become disruptive ones too.
        (
            &safe,
            node(&[(keys::REPAIR, "disk"), (keys::ALLOW_DISRUPTION, "true")], None),
        ),
        // The disk could be drained too.
        (&disruptive, node(&[(keys::REPAIR, "disk")], None)),
        (&disruptive, node(&[(keys::REPAIR, "all")], None)),
    ];
    for (plan, node) in cases {
        assert_eq!(
            suggested(plan, &node),
            [format!("nodetend.io/approve={}", plan.id)],
            "{node:?}"
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_suggested_command_lets_its_plan_run_and_no_plan_of_another_area_or_grade(
        repair in proptest::option::of(select(&["disk", "network.mtu", "network", "all", ""][..])),
        disruption in proptest::option::of(select(&["true", "false"][..])),
        label in proptest::option::of(Just("nightly")),
        grade in select(&[Grade::Safe, Grade::Disruptive][..]),
    ) {
        let settings = [repair.map(|text| (keys::REPAIR, text)), disruption.map(|text| (keys::ALLOW_DISRUPTION, text))];
        let before = node(&settings.into_iter().flatten().collect::<Vec<_>>(), label);
        let wanted = plan(&["network.forwarding"], grade);
        let config = config(NIGHTLY);
        let runs = |plan: &Plan, node: &Node| decide(plan, node, &config, &[], now()).is_ok();
        prop_assume!(!runs(&wanted, &before));
        for command in suggested(&wanted, &before) {
            let mut after = before.clone();
            for (key, value) in command.split(' ').filter_map(|setting| setting.split_once('=')) {
                after.annotations.insert(key.into(), value.into());
            }
            prop_assert!(runs(&wanted, &after), "{command}");
            let other = |check: &str, grade| actions::plan("other", &[check], grade, vec![ReloadSystemd.into()]);
            let mut others = vec![other("disk.pressure", Grade::Safe), other("disk.pressure", Grade::Disruptive)];
            if grade == Grade::Safe {
                others.push(other("network.forwarding", Grade::Disruptive));
            }
            for other in others {
                prop_assert_eq!(runs(&other, &after), runs(&other, &before), "{} changes {}", command, other);
            }
        }
    }
}

#[test]
fn a_refusal_counts_in_any_letter_case_and_behind_a_mistyped_prefix() {
    let plan = plan(&["network.mtu"], Grade::Safe);
    let reason = |key: &str| {
        let object = serde_json::json!({"metadata": {"name": "n1", "annotations": {keys::REPAIR: "all", key: "none"}}});
        let object: nodetend::cluster::objects::NodeObject = serde_json::from_value(object).unwrap();
        decide(&plan, &object.into(), &Config::default(), &[], now())
            .err()
            .map(|withheld| withheld.reason)
    };
    for key in ["Nodetend.io/repair", "NODETEND.IO/REPAIR"] {
        assert_eq!(reason(key).unwrap(), "the Node has nodetend.io/repair=none");
    }
    for key in ["nodetend/repair", "nodetend.com/repair", "nodetned.io/repair"] {
        assert!(
            reason(key).unwrap().contains("the prefix has to be nodetend.io/"),
            "{key}"
        );
    }
    // Other tools' keys, and those that a later release puts under a prefix of its own.
    for key in ["example.com/repair", "ops.nodetend.io/silence"] {
        assert_eq!(reason(key), None, "{key}");
    }
}

#[test]
fn nothing_runs_while_another_tool_works_on_the_node_and_the_reason_names_it() {
    let plan = plan(&["network.mtu"], Grade::Safe);
    let allowed = node(&[(keys::REPAIR, "all"), (keys::APPROVE, &plan.id)], None);
    let reason = |change: &dyn Fn(&mut Node, &mut Pod)| {
        let mut node = allowed.clone();
        let mut pod = Pod::default();
        change(&mut node, &mut pod);
        let situation = Situation {
            node: &node,
            pods: &[pod],
            config: &Config::default(),
            history: &[],
            now: now(),
        };
        situation.decide(&plan).err().map_or_default(|withheld| withheld.reason)
    };
    let tainted = |key: &str| {
        reason(&|node, _| {
            node.taints.push(Taint {
                key: key.into(),
                ..Taint::default()
            })
        })
    };
    let cordoned = |program: &str| reason(&|node, _| node.cordoned_by = Some(program.into()));
    assert!(tainted("ToBeDeletedByClusterAutoscaler").contains("cluster autoscaler"));
    assert!(tainted("karpenter.sh/disrupted").contains("Karpenter"));
    assert!(tainted("medik8s.io/remediation").contains("node health check"));
    assert!(tainted("node.cluster.x-k8s.io/outdated-revision").contains("Cluster API"));
    assert!(cordoned("kured").contains("kured") && cordoned("manager").contains("Cluster API"));
    let rebooting = reason(&|node, _| node.annotations.extend([(keys::KURED_REBOOT.into(), "now".into())]));
    assert!(rebooting.contains("kured is rebooting"));
    assert!(reason(&|_, pod| pod.upgrade_plan = Some("agents".into())).contains("system-upgrade-controller"));
    assert!(reason(&|node, _| node.deleted_at = Some(now())).contains("being deleted"));

    assert_eq!(tainted("DeletionCandidateOfClusterAutoscaler"), "");
    assert_eq!(cordoned("kubectl-cordon"), "");
    let finished = |_: &mut Node, pod: &mut Pod| {
        pod.upgrade_plan = Some("agents".into());
        pod.phase = "Succeeded".into();
    };
    assert_eq!(reason(&finished), "");
}

#[test]
fn an_approval_expires() {
    let plan = plan(&["network.mtu"], Grade::Safe);
    let written = |minutes| {
        let mut node = node(&[(keys::APPROVE, &plan.id)], None);
        node.approved_at = Some(now() - jiff::SignedDuration::from_mins(minutes));
        decide(&plan, &node, &Config::default(), &[], now())
    };
    assert_eq!(written(59), Ok(Basis::Approval));
    assert!(
        written(61)
            .unwrap_err()
            .reason
            .contains("its approval expired after 60 min")
    );
}

#[test]
fn a_closed_window_says_when_it_opens_next() {
    let config =
        "policies: {p: {repair: [all], windows: [{days: [sun], from: '02:30', to: '04:00', zone: Europe/Berlin},
                                                         {days: [tue], from: '01:00', to: '02:00', zone: UTC}]}}";
    let config = nodetend::checks::parse_config(config.as_bytes()).unwrap();
    for (now, next) in [
        ("2027-01-01T12:00Z", "Sunday 2027-01-03 at 02:30"),
        ("2027-01-03T03:00Z", "Tuesday 2027-01-05 at 01:00"),
        // That night the clocks skip 02:30.
        ("2027-03-27T12:00Z", "Sunday 2027-03-28 at 03:30"),
    ] {
        let plan = plan(&["disk.pressure"], Grade::Safe);
        let withheld = decide(&plan, &node(&[], Some("p")), &config, &[], now.parse().unwrap()).unwrap_err();
        assert!(withheld.reason.ends_with(&format!("next on {next}")), "{withheld:?}");
    }
}

#[test]
fn a_window_past_midnight_belongs_to_the_day_on_which_it_opens() {
    let open = |days: &str, zone: &str| {
        let config = format!(
            "policies: {{p: {{repair: [all], windows: [{{days: [{days}], from: '22:00', to: '02:00', zone: {zone}}}]}}}}"
        );
        decide(
            &plan(&["disk.pressure"], Grade::Safe),
            &node(&[], Some("p")),
            &nodetend::checks::parse_config(config.as_bytes()).unwrap(),
            &[],
            now(),
        )
        .is_ok()
    };
    assert!(open("Fri", "Europe/Berlin") && open("mon-fri", "europe/berlin") && open("thu-sun", "UTC"));
    assert!(!open("sat, sunday", "Europe/Berlin") && !open("fri", "Asia/Tokyo"));
}

#[test]
fn history_holds_a_plan_back_until_it_is_approved() {
    let plan = plan(&["disk.pressure"], Grade::Safe);
    let record = |minutes: i64, outcome| {
        let at = now() - jiff::SignedDuration::from_mins(minutes);
        Record {
            outcome: Some(outcome),
            finished_at: Some(at),
            ..Record::new(plan.clone(), String::new(), at)
        }
    };
    let reason = |history: &[Record]| {
        let approved = decide(
            &plan,
            &node(&[(keys::APPROVE, &plan.id.to_uppercase())], None),
            &Config::default(),
            history,
            now(),
        );
        assert_eq!(approved.unwrap(), Basis::Approval);
        decide(
            &plan,
            &node(&[(keys::REPAIR, "all")], None),
            &Config::default(),
            history,
            now(),
        )
        .err()
        .map_or_default(|withheld| withheld.reason)
    };
    assert!(reason(&[record(5, Outcome::Repaired)]).contains("cooling down"));
    assert!(reason(&[300, 200, 100].map(|minutes| record(minutes, Outcome::Repaired))).contains("keeps returning"));
    assert_eq!(
        reason(&[3000, 200, 100].map(|minutes| record(minutes, Outcome::Repaired))),
        ""
    );
    assert!(reason(&[record(9000, Outcome::Undone)]).contains("an operator undid"));
    assert!(reason(&[record(9000, Outcome::RolledBack)]).contains("failed here before"));
}

#[test]
fn a_plans_id_changes_with_its_node_and_its_steps_only() {
    let id = |node, step: Action| actions::plan(node, &["disk.pressure"], Grade::Safe, vec![step]).id;
    assert_eq!(id("n1", Cordon.into()), id("n1", Cordon.into()));
    assert_ne!(id("n1", Cordon.into()), id("n2", Cordon.into()));
    assert_ne!(id("n1", Cordon.into()), id("n1", Uncordon.into()));
}

//! What goes into the timeline, and what gives way.

use jiff::SignedDuration;
use nodetend::model::{IPV4_FORWARD, Observed, TimelineEntry};
use nodetend::policy::assess;
use nodetend::timeline::{MAX_ENTRIES, Timeline};

use crate::fixture::Case;

fn begun(case: &Case) -> Timeline {
    let mut timeline = Timeline::new(case.0.taken_at);
    timeline.record(&case.0, &assess(&case.0));
    timeline
}

/// The entries that one more look adds.
fn after(timeline: &mut Timeline, case: &mut Case) -> Vec<TimelineEntry> {
    let before = timeline.entries.clone();
    case.0.taken_at += SignedDuration::from_secs(1);
    let has_news = timeline.record(&case.0, &assess(&case.0));
    let added: Vec<_> = timeline
        .entries
        .iter()
        .filter(|entry| !before.contains(entry))
        .cloned()
        .collect();
    assert_eq!(has_news, !added.is_empty());
    added
}

#[test]
fn a_steady_node_has_no_entry_and_a_rejoin_has_its_old_and_new_values() {
    let mut case = Case::healthy();
    let mut timeline = begun(&case);
    assert_eq!(after(&mut timeline, &mut case), []);
    assert_eq!(timeline.entries, []);

    case.node().pod_cidrs = vec!["10.244.7.0/24".parse().unwrap()];
    case.runtime().version = "2.2.0".into();
    case.link("cni0").addresses.clear();
    let added = after(&mut timeline, &mut case);
    let values = |what: &str| {
        let entry = added.iter().find(|entry| entry.what == what).unwrap();
        (entry.old.as_deref(), entry.new.as_deref())
    };
    assert_eq!(values("podCIDR"), (Some("10.244.0.0/24"), Some("10.244.7.0/24")));
    assert_eq!(values("runtime version").1, Some("containerd 2.2.0"));
    assert_eq!(values("addresses of cni0"), (Some("10.244.0.1/24"), None));
    assert!(
        values("finding network.subnet-env")
            .1
            .unwrap()
            .starts_with("critical: ")
    );
}

#[test]
fn what_cannot_be_seen_has_not_changed() {
    let mut case = Case::example("rejoined-node");
    let mut timeline = begun(&case);
    assert!(
        timeline
            .entries
            .iter()
            .any(|entry| entry.what == "finding network.bridge-address")
    );
    let seen = case.0.clone();
    case.0.node = Observed::Failed("no answer".into());
    case.0.network = Observed::Failed("no answer".into());
    assert_eq!(after(&mut timeline, &mut case), []);
    assert_eq!(after(&mut timeline, &mut Case(seen)), []);
}

#[test]
fn a_flapping_fault_does_not_push_out_the_change_before_it() {
    let mut case = Case::healthy();
    let mut timeline = begun(&case);
    case.runtime().version = "2.2.0".into();
    for round in 0..MAX_ENTRIES + 50 {
        case.host().sysctls.insert(IPV4_FORWARD.into(), (round % 2).to_string());
        after(&mut timeline, &mut case);
    }
    assert_eq!(timeline.entries.len(), MAX_ENTRIES);
    assert!(timeline.entries.iter().any(|entry| entry.what == "runtime version"));
    assert_eq!(timeline.entries.last().unwrap().at, case.0.taken_at);
}

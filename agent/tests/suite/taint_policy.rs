//! The limits on nodetend's taint.

use nodetend::config::Percent;
use nodetend::model::{Node, Taint, keys};
use nodetend::policy::taint::{can_stand_in, slots};
use proptest::prelude::*;

use crate::fixture::{Case, seeded};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_slots_are_the_share_rounded_down_and_at_least_one(nodes in 1..6000_usize, share in 0..=40_u8) {
        let wanted = if share == 0 { 0 } else { (nodes * usize::from(share) / 100).max(1) };
        prop_assert_eq!(slots(nodes, &Percent(share.into())), wanted);
    }
}

#[test]
fn only_a_node_that_takes_the_same_pods_stands_in() {
    let node = |name: &str, taints: &[(&str, &str)]| Node {
        name: name.into(),
        taints: taints
            .iter()
            .map(|(key, effect)| Taint {
                key: (*key).into(),
                effect: (*effect).into(),
                ..Taint::default()
            })
            .collect(),
        ..Case::healthy().node().clone()
    };
    let (gpu, ours) = (("gpu", "NoSchedule"), (keys::TAINT, "NoSchedule"));
    let pressure = ("node.kubernetes.io/disk-pressure", "NoSchedule");
    for (own, other, stands_in) in [
        (&[][..], &[][..], true),
        (&[], &[("soon", "PreferNoSchedule")], true),
        (&[gpu], &[gpu], true),
        (&[], &[gpu], false),
        (&[], &[("node-role.kubernetes.io/control-plane", "NoSchedule")], false),
        (&[ours], &[ours], false),
        (&[pressure], &[pressure], false),
    ] {
        assert_eq!(
            can_stand_in(&node("n2", other), &node("n1", own)),
            stands_in,
            "{own:?} {other:?}"
        );
    }
    let own = node("n1", &[]);
    assert!(!can_stand_in(&own, &own));
    assert!(!can_stand_in(
        &Node {
            unschedulable: true,
            ..node("n2", &[])
        },
        &own
    ));
    assert!(!can_stand_in(
        &Node {
            conditions: Vec::new(),
            ..node("n2", &[])
        },
        &own
    ));
}

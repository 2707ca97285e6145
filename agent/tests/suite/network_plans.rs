//! The plans for the pod network: their steps, and what they spare.

use nodetend::actions::{self, Action, Evict};
use nodetend::model::{Grade, Link};
use serde_json::json;

use crate::fixture::Case;
use crate::network::{Change, flannel, host_local, verified};

#[test]
fn a_rejoin_is_one_plan_in_order_that_names_a_pod_without_a_controller() {
    let mut case = Case::healthy();
    case.node().pod_cidrs = vec!["10.244.9.0/24".parse().unwrap()];
    let lone = case.pods().iter_mut().find(|pod| !pod.host_network).unwrap();
    lone.controller = None;
    let lone = lone.id.clone();
    let plan = case.plan("network.subnet-env");
    let changes: Vec<_> = plan
        .steps
        .iter()
        .map(Action::from)
        .filter(|step| !matches!(step, Action::Verify(_)))
        .collect();
    let [
        Action::RestartFlannel(_),
        Action::RemoveAddress { .. },
        Action::AddAddress { .. },
        Action::Evict(Evict { pods, .. }),
    ] = &changes[..]
    else {
        panic!("{changes:#?}")
    };
    assert!(plan.grade == Grade::Disruptive && pods.len() == 1 && pods[0] != lone);
    assert_eq!(
        case.finds("network.pod-address", "2 running pods outside").evidence["without_controller"],
        json!([lone.to_string()])
    );

    case.node().pod_cidrs = vec!["10.99.0.0/24".parse().unwrap()];
    assert!(
        case.plan("network.subnet-env")
            .blocked
            .unwrap()
            .contains("outside flannel's Network")
    );
    case.cni().flanneld = None;
    assert_eq!(nodetend::checks::run(&case.0).plans().count(), 0);
}

#[test]
fn a_tunnel_address_of_an_earlier_cluster_is_removed_and_a_missing_device_restarts_flanneld() {
    let mut case = Case::healthy();
    case.addresses("flannel.1", &["10.244.0.0/32", "10.42.3.0/32", "10.9.9.9/32"]);
    assert_eq!(
        actions::describe(&case.plan("network.vxlan-address").steps)[0],
        "remove 10.42.3.0/32 from flannel.1"
    );
    case.links().retain(|link| link.name != "flannel.1");
    assert!(
        actions::describe(
            &case
                .finds("network.vxlan-address", "does not exist")
                .plan
                .unwrap()
                .steps
        )[0]
        .starts_with("restart container kube-flannel")
    );
}

#[test]
fn a_port_that_is_no_pods_rules_the_repair_out() {
    let mut case = Case::example("rejoined-node");
    assert_eq!(case.plan("network.bridge-address").grade, Grade::Safe);
    let master = Some(case.link("cni0").index);
    case.links().push(Link {
        name: "vnet0".into(),
        kind: "tun".into(),
        master,
        ..Link::default()
    });
    let finding = case.finds("network.bridge-address", "cni0 has");
    assert!(finding.plan.is_none() && finding.evidence["no_repair"].as_str().unwrap().contains("vnet0"));
}

/// With pods of the old range, and one that cannot start.
fn rejoined_with_pods() -> Case {
    let mut case = Case::healthy();
    let new = "10.244.9.0/24".parse().unwrap();
    case.node().pod_cidrs = vec![new];
    case.cni().subnet_env.seen_mut().unwrap().subnets = vec![new];
    case.addresses("flannel.1", &["10.244.9.0/32"]);
    case.add_stuck_pod();
    case
}

#[test]
fn attempts_to_start_pods_leave_the_rejoin_plan_as_it_is() {
    let mut case = rejoined_with_pods();
    let plans = case.plans();
    assert_eq!(plans.len(), 1);
    assert_eq!(plans[0].blocked, None);

    let half_made = "f".repeat(64);
    case.attach_veth("veth0a1b2c3d", 1);
    assert_eq!(case.plans(), plans);
    case.add_lease("10.244.9.2", &half_made, 1);
    assert_eq!(case.plans(), plans);
    case.attach_veth("veth4e5f6a7b", 200);
    case.add_result(&half_made, &["cni0", "veth4e5f6a7b"]);
    assert_eq!(case.plans(), plans);
    let users = nodetend::facts::network::bridge::users(&case.0, "cni0", "10.244.0.1/24".parse().unwrap());
    assert_eq!(users.unwrap().len(), 2);
}

#[test]
fn a_veth_that_nothing_explains_holds_the_removal_back_and_one_that_stays_rules_it_out() {
    let id = rejoined_with_pods().plan("network.bridge-address").id;
    let doubts: [Change; 5] = [
        |case| case.attach_veth("uplink-of-a-vm", 1),
        |case| case.attach_veth("veth0a1b2c3d", 15),
        |case| {
            case.attach_veth("veth0a1b2c3d", 1);
            case.pods().pop();
        },
        |case| {
            case.attach_veth("veth0a1b2c3d", 1);
            case.add_result(&"f".repeat(64), &["cni0", "veth0a1b2c3d"]);
        },
        // It was there when the agent started.
        |case| {
            case.attach_veth("veth0a1b2c3d", 1);
            case.network().watched_since = Some(case.ago(1));
        },
    ];
    for doubt in doubts {
        let mut case = rejoined_with_pods();
        doubt(&mut case);
        let plan = case.plan("network.bridge-address");
        assert_eq!(plan.id, id);
        assert!(plan.blocked.unwrap().contains("belongs to no running pod"));
        assert!(nodetend::facts::network::bridge::users(&case.0, "cni0", "10.244.0.1/24".parse().unwrap()).is_err());
    }

    let mut case = rejoined_with_pods();
    case.attach_veth("veth0a1b2c3d", 60);
    assert_eq!(case.plans(), [] as [nodetend::model::Plan; 0]);
}

#[test]
fn an_address_that_would_take_another_with_it_stays() {
    let mut case = Case::healthy();
    case.addresses("cni0", &["10.244.0.1/24", "10.244.7.1/24", "10.244.7.53/24"]);
    let finding = case.finds("network.bridge-address", "10.244.7.1/24");
    assert_eq!(finding.plan, None);
    assert!(
        finding.evidence["no_repair"]
            .as_str()
            .unwrap()
            .contains("10.244.7.53/24")
    );
}

#[test]
fn no_lease_is_freed_while_an_unknown_container_is_on_the_bridge() {
    let mut case = Case::healthy();
    for host in 100..130 {
        case.add_lease(&format!("10.244.0.{host}"), &"e".repeat(64), 3000);
    }
    case.attach_veth("veth0a1b2c3d", 1);
    assert_eq!(case.plan("network.ip-leases").blocked, None);
    case.attach_veth("veth4e5f6a7b", 3000);
    let finding = case.finds("network.ip-leases", "30 leases");
    assert!(finding.fix[0].starts_with("# veth4e5f6a7b"));
    assert!(finding.plan.unwrap().blocked.is_some());
}

#[test]
fn a_config_that_something_uses_is_not_renamed() {
    let sample = |name| ("05-sample.conflist", host_local(name, "bridge", "cni0", "10.88.0.0/16"));
    let unparsed = ("05-new-format.conflist", json!({"name": "other"}));
    let loopback = ("07-loopback.conf", json!({"name": "lo", "type": "loopback"}));
    let mut case = Case::healthy();

    case.cni_files(&[sample("containerd-net"), unparsed.clone(), flannel()]);
    assert_eq!(case.plan("network.cni-config").steps.len(), 3);
    case.cni_files(&[sample("podman"), flannel()]);
    assert_eq!(case.plans(), [] as [nodetend::model::Plan; 0]);
    case.cni_files(&[sample("containerd-net"), loopback, flannel()]);
    assert_eq!(case.plans(), [] as [nodetend::model::Plan; 0]);

    case.cni_files(&[unparsed, flannel()]);
    assert_eq!(verified(&case.plan("network.cni-config")), ["network.cni-config"]);
    case.runtime().cni_network = Some("other".into());
    assert_eq!(case.plans(), [] as [nodetend::model::Plan; 0]);
}

#[test]
fn pods_are_not_judged_against_the_range_of_a_stray_config() {
    let sample = (
        "00-podman.conflist",
        host_local("podman", "bridge", "cni-podman0", "10.88.0.0/16"),
    );
    let mut case = Case::healthy();
    case.cni_files(std::slice::from_ref(&sample));
    case.finds("network.pod-address", "outside 10.88.0.0/16");
    case.cni_files(&[sample, flannel()]);
    case.finds("network.cni-config", "00-podman.conflist");
    assert_eq!(case.result("network.pod-address").findings.len(), 0);
}

#[test]
fn an_address_that_someone_added_behind_the_gateway_is_left_alone() {
    for (address, is_stale) in [("172.30.0.1/24", false), ("10.244.9.1/24", true)] {
        let mut case = Case::healthy();
        case.link("cni0").addresses.push(address.parse().unwrap());
        let findings = case.result("network.bridge-address").findings;
        assert_eq!(
            findings.iter().any(|finding| finding.plan.is_some()),
            is_stale,
            "{address}"
        );
    }
}

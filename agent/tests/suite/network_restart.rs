//! flanneld is restarted, or its restart suggested, only with proof that it comes back.

use nodetend::model::{BRIDGE_IP6TABLES, BRIDGE_IPTABLES, FlannelOwner, Grade, Observed, Status};

use crate::fixture::Case;
use crate::network::{Change, dual_stack, verified};

fn without_annotations() -> Case {
    let mut case = Case::healthy();
    case.node().annotations.clear();
    case
}

#[test]
fn flanneld_is_restarted_only_if_all_that_it_needs_is_seen() {
    assert_eq!(without_annotations().plan("network.vtep-mac").blocked, None);
    let obstacles: [(&str, Change); 19] = [
        ("not executable", |case| case.flannel_files().executable = false),
        ("is gone", |case| {
            case.flannel_files().missing.push("/opt/bin/flanneld".into())
        }),
        ("could be an upgrade", |case| {
            case.flannel_files().changed.push("/opt/bin/flanneld".into())
        }),
        ("files cannot be checked", |case| {
            case.flanneld().files = Observed::Failed("denied".into())
        }),
        ("br_netfilter", |case| {
            case.host().sysctls.retain(|key, _| key != BRIDGE_IPTABLES)
        }),
        ("no podCIDR", |case| case.node().pod_cidrs.clear()),
        ("outside flannel's Network", |case| {
            case.flannel_files().networks = vec!["10.42.0.0/16".parse().unwrap()]
        }),
        ("API server cannot be checked", |case| {
            case.0.api_version = Observed::Failed("away".into())
        }),
        ("kubelet is not running", |case| case.kubelet().process = None),
        ("not Ready", |case| case.node().conditions.clear()),
        ("pod cannot be checked", |case| {
            case.0.pods = Observed::Failed("away".into())
        }),
        ("runtime cannot be checked", |case| {
            case.0.runtime = Observed::Failed("away".into())
        }),
        ("live pod", |case| case.flannel_pod().terminating = true),
        ("live pod", |case| {
            case.runtime().sandboxes.retain(|sandbox| !sandbox.addresses.is_empty())
        }),
        ("restart policy", |case| case.flannel_pod().controller = None),
        ("CrashLoopBackOff", |case| {
            case.flannel_pod().waiting = Some("kube-flannel: CrashLoopBackOff".into())
        }),
        ("pulled again", |case| case.runtime().images.clear()),
        ("could be an upgrade", |case| {
            case.flannel_pod().images[0] = "lab.test/pause:1".into()
        }),
        ("may wait minutes", |case| {
            case.flanneld().started_at = case.ago(120);
            case.runtime()
                .containers
                .iter_mut()
                .for_each(|container| container.attempt = 6);
        }),
    ];
    for (reason, change) in obstacles {
        let mut case = without_annotations();
        change(&mut case);
        let blocked = case.plan("network.vtep-mac").blocked;
        assert!(
            blocked.as_ref().is_some_and(|blocked| blocked.contains(reason)),
            "{reason}: {blocked:?}"
        );
    }
}

#[test]
fn a_restart_that_would_do_harm_is_not_suggested_either() {
    let mut case = without_annotations();
    assert!(case.finds("network.vtep-mac", "").fix[0].starts_with("kubectl"));
    case.flannel_files().executable = false;
    assert!(case.finds("network.vtep-mac", "").fix[0].starts_with("# /opt/bin/flanneld is not executable"));
}

#[test]
fn a_restart_of_all_of_k3s_is_disruptive_and_needs_the_kubelets_proof() {
    let mut case = without_annotations();
    case.0.unit.seen_mut().unwrap().name = "k3s.service".into();
    case.flanneld().owner = Some(FlannelOwner::Unit("k3s.service".into()));
    let plan = case.plan("network.vtep-mac");
    assert_eq!(plan.grade, Grade::Disruptive);
    assert_eq!(plan.blocked, None);
    case.kubelet().certificates = Observed::Failed("denied".into());
    assert!(
        case.plan("network.vtep-mac")
            .blocked
            .unwrap()
            .contains("certificates cannot be checked")
    );
}

#[test]
fn a_flanneld_that_has_not_written_subnet_env_is_still_starting_whatever_its_age() {
    let mut case = Case::healthy();
    case.network().fdb.clear();
    case.flanneld().started_at = case.ago(100);
    for (written_ago, status) in [(3600, Status::Unknown), (5, Status::Unknown), (90, Status::Fail)] {
        case.cni().subnet_env.seen_mut().unwrap().written_at = Some(case.ago(written_ago));
        assert_eq!(case.status("network.peer-routes"), status, "{written_ago}");
    }

    // The subnet.env of its predecessor is a fault at once, but no reason for a second restart.
    case.cni().subnet_env.seen_mut().unwrap().written_at = Some(case.ago(3600));
    case.node().pod_cidrs = vec!["10.244.9.0/24".parse().unwrap()];
    assert_eq!(
        case.plan("network.subnet-env").blocked.unwrap(),
        "flanneld may still be starting"
    );
    case.flanneld().started_at = case.ago(600);
    assert_eq!(case.plan("network.subnet-env").blocked, None);
}

#[test]
fn a_restart_is_not_over_until_the_routes_are_back() {
    let mut case = without_annotations();
    case.node().pod_cidrs = vec!["10.244.9.0/24".parse().unwrap()];
    let plan = case.plan("network.subnet-env");
    assert!(verified(&plan).contains(&"network.peer-routes".into()));
    assert!(verified(&plan).contains(&"network.vtep-mac".into()));
}

#[test]
fn a_flanneld_that_follows_the_default_route_needs_one_in_each_family() {
    let mut case = without_annotations();
    case.network().routes.retain(|route| route.to.prefix_len() != 0);
    assert_eq!(case.plan("network.vtep-mac").blocked, None);
    case.flanneld().follows_default_route = true;
    let blocked = case.plan("network.vtep-mac").blocked.unwrap();
    assert!(blocked.contains("no IPv4 default route"), "{blocked}");

    let mut case = without_annotations();
    case.flanneld().follows_default_route = true;
    assert_eq!(case.plan("network.vtep-mac").blocked, None);

    // A Node that announces nothing does not say which families flannel carries, but subnet.env does.
    case.node().pod_cidrs.push("fd00:10:244::/64".parse().unwrap());
    case.host().sysctls.insert(BRIDGE_IP6TABLES.into(), "1".into());
    assert_eq!(case.plan("network.vtep-mac").blocked, None);
    let env = case.cni().subnet_env.seen_mut().unwrap();
    env.networks.push("fd00:10:244::/56".parse().unwrap());
    let blocked = case.plan("network.vtep-mac").blocked.unwrap();
    assert!(blocked.contains("no IPv6 default route"), "{blocked}");
}

#[test]
fn a_restart_that_peers_would_overlook_is_withheld_and_the_fix_makes_them_look() {
    let faults: [(&str, Change); 3] = [
        ("network.vtep-mac", |case| {
            case.link("flannel.1").mac = "02:00:00:00:00:09".into()
        }),
        ("network.vtep-mac", |case| {
            case.link("flannel-v6.1").mac = "02:00:00:00:00:09".into()
        }),
        ("network.vxlan-address", |case| {
            case.links().retain(|link| link.name != "flannel.1")
        }),
    ];
    for (check, inflict) in faults {
        let mut case = Case::healthy();
        dual_stack(&mut case);
        inflict(&mut case);
        let blocked = case.plan(check).blocked.unwrap();
        assert!(blocked.contains("peers overlook"), "{blocked}");
        let fix = case.finds(check, "").fix.remove(0);
        let forget = "kubectl annotate node n1 flannel.alpha.coreos.com/backend-type-";
        assert!(
            fix.starts_with(&format!("{forget} && kubectl -n kube-flannel delete pod")),
            "{fix}"
        );
    }
}

#[test]
fn a_restart_that_changes_both_families_or_neither_is_not_withheld() {
    let mut case = Case::healthy();
    dual_stack(&mut case);
    case.network().fdb.clear();
    assert_eq!(case.plan("network.peer-routes").blocked, None);

    case.link("flannel.1").mac = "02:00:00:00:00:08".into();
    case.link("flannel-v6.1").mac = "02:00:00:00:00:09".into();
    assert_eq!(case.plan("network.vtep-mac").blocked, None);
    assert!(case.finds("network.vtep-mac", "").fix[0].starts_with("kubectl -n kube-flannel"));
}

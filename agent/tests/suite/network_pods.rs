//! Each running pod has its devices, its routes, an address of its own and a lease on that.

use std::sync::Arc;

use nodetend::facts::network::pod_links::uses_its_namespace;
use nodetend::model::{ContainerdConfig, Link, Observed, PodNamespace, PodSide, Route, Sandbox, Severity, Status};
use nodetend::parse::cni;
use serde_json::json;

use crate::fixture::Case;
use crate::network::Change;

const LINKS: &str = "network.pod-links";
const LEASES: &str = "network.pod-leases";

impl Case {
    fn first_pod(&mut self) -> &mut Sandbox {
        &mut self.runtime().sandboxes[0]
    }

    fn inside(&mut self) -> &mut PodNamespace {
        &mut Arc::make_mut(self.0.pod_namespaces.seen_mut().unwrap())[0]
    }

    fn eth0(&mut self) -> &mut Link {
        self.inside().links.iter_mut().find(|link| link.name == "eth0").unwrap()
    }

    fn veth(&mut self) -> &mut Link {
        let index = self.eth0().peer.unwrap();
        self.links().iter_mut().find(|link| link.index == index).unwrap()
    }

    fn drop_leases(&mut self) {
        self.cni().lease_stores = Observed::Seen(Vec::new());
    }
}

/// The healthy node, with the inside of its first pod.
fn seen_from_inside() -> Case {
    let mut case = Case::healthy();
    let pod = case.first_pod().clone();
    let gateway = "10.244.0.1".parse().unwrap();
    let results = case.cni().cache.seen_mut().unwrap();
    let result = results.iter_mut().find(|file| file.sandbox == pod.id).unwrap();
    result.inside = Some(PodSide {
        namespace: "/var/run/netns/cni-1".into(),
        default_gateways: vec![gateway],
        destinations: Vec::new(),
    });
    let veth = result.host_links[1].clone();
    case.link(&veth).peer = Some(2);
    let device = Link {
        index: 2,
        name: "eth0".into(),
        kind: "veth".into(),
        up: true,
        peer: Some(case.link(&veth).index),
        addresses: vec![format!("{}/24", pod.addresses[0]).parse().unwrap()],
        ..Link::default()
    };
    let namespace = PodNamespace {
        sandbox: pod.id,
        path: "/var/run/netns/cni-1".into(),
        unreachable: Vec::new(),
        links: vec![case.link("lo").clone(), device],
        routes: vec![Route {
            to: "0.0.0.0/0".parse().unwrap(),
            via: gateway,
            link: 2,
        }],
    };
    case.0.pod_namespaces = Observed::Seen(Arc::new(vec![namespace]));
    case
}

fn with_plugin(plugin: &str) -> Case {
    let mut case = seen_from_inside().without_flannel().without_bridge();
    case.cni_files(&[(
        "10-net.conflist",
        json!({"name": "cbr0", "plugins": [{"type": plugin}]}),
    )]);
    case.drop_leases();
    case
}

#[test]
fn each_fault_on_the_way_into_a_pod_is_named_with_the_pod() {
    use Severity::{Critical, Warning};
    assert_eq!(seen_from_inside().status(LINKS), Status::Pass);
    let cases: [(Change, Severity, &str); 9] = [
        (
            |case| case.inside().unreachable = vec!["10.244.0.0/16".parse().unwrap()],
            Warning,
            "no route to 10.244.0.0/16",
        ),
        (
            |case| case.inside().links[0].addresses.clear(),
            Warning,
            "lacks 127.0.0.1/8",
        ),
        (
            |case| case.inside().links.truncate(1),
            Critical,
            "has no eth0; its veth veth",
        ),
        (|case| case.veth().up = false, Critical, "because its veth veth"),
        (|case| case.eth0().up = false, Critical, "its eth0 is down"),
        (
            |case| case.eth0().addresses.clear(),
            Critical,
            "lacks its address 10.244.0.",
        ),
        (|case| case.eth0().no_arp = true, Critical, "ARP switched off"),
        (
            |case| case.inside().routes.clear(),
            Warning,
            "no default route through 10.244.0.1",
        ),
        (|case| case.inside().links[0].up = false, Warning, "its lo is down"),
    ];
    for (change, severity, text) in cases {
        let mut case = seen_from_inside();
        change(&mut case);
        let finding = case.finds(LINKS, text);
        assert_eq!(finding.severity, severity, "{text}");
        assert_eq!(finding.subject, case.first_pod().pod.to_string());
    }
}

#[test]
fn a_detached_veth_is_named_once_with_or_without_its_cached_result() {
    let mut case = seen_from_inside();
    case.veth().master = None;
    case.finds("network.pod-address", "not attached to cni0");
    assert_eq!(case.status(LINKS), Status::Pass);
    case.cni().cache = Observed::Seen(Vec::new());
    case.finds(LINKS, "not attached to cni0");
}

#[test]
fn only_plugins_that_route_to_each_veth_are_held_to_that() {
    for (plugin, routes_each) in [("calico", true), ("aws-cni", true), ("cilium-cni", false)] {
        let mut case = with_plugin(plugin);
        let address = case.first_pod().addresses[0].to_string();
        let veth = case.veth().name.clone();
        case.routed(&address, Some(&veth), None);
        assert_eq!([LINKS, LEASES].map(|id| case.status(id)), [Status::Pass; 2], "{plugin}");
        case.routed(&address, Some("eth0"), None);
        assert_eq!(case.status(LINKS) == Status::Fail, routes_each, "{plugin}");
    }
}

#[test]
fn a_pod_with_its_own_security_group_needs_no_route_from_the_node() {
    let mut case = with_plugin("aws-cni");
    let address = case.first_pod().addresses[0].to_string();
    case.veth().name = "vlan0f3c2b1a".into();
    case.routed(&address, Some("eth0"), None);
    assert_eq!(case.status(LINKS), Status::Pass);
}

#[test]
fn a_pod_with_a_device_of_its_own_may_move_its_address_and_routes() {
    let mut case = seen_from_inside();
    case.eth0().addresses.clear();
    case.inside().links.push(Link {
        name: "tunl0".into(),
        ..Link::default()
    });
    assert_eq!(case.status(LINKS), Status::Fail);
    case.inside().links[2].up = true;
    case.assert_quiet();
}

#[test]
fn pods_under_kata_and_gvisor_are_not_looked_into() {
    let cases = [
        ("", Some("/usr/bin/runc"), true),
        ("nvidia", Some("runc"), true),
        ("kata", Some("runc"), false),
        ("runsc", Some("runc"), false),
        ("", Some("/usr/local/bin/runsc"), false),
        ("", None, false),
    ];
    for (handler, runc, expected) in cases {
        let mut case = Case::healthy();
        case.first_pod().handler = handler.into();
        case.runtime().containerd = Some(ContainerdConfig {
            runc: runc.map(Into::into),
            ..ContainerdConfig::default()
        });
        let pod = case.first_pod().clone();
        assert_eq!(uses_its_namespace(case.runtime(), &pod), expected, "{handler} {runc:?}");
    }
}

#[test]
fn a_sandbox_that_is_being_torn_down_needs_no_network() {
    let mut case = seen_from_inside();
    let pod = case.first_pod().clone();
    case.inside().links.truncate(1);
    let leases = &mut case.cni().lease_stores.seen_mut().unwrap()[0].leases;
    leases.retain(|lease| lease.sandbox != pod.id);
    let pods = case.pods();
    pods.iter_mut().find(|known| known.id == pod.pod).unwrap().terminating = true;
    assert_eq!([LINKS, LEASES].map(|id| case.status(id)), [Status::Fail; 2]);
    case.runtime()
        .containers
        .retain(|container| container.sandbox != pod.id);
    case.assert_quiet();
}

#[test]
fn running_pods_without_leases_are_named_before_they_collide() {
    let mut case = Case::healthy();
    case.drop_leases();
    let finding = case.finds(LEASES, "/var/lib/cni/networks/cbr0 has no lease for 2 addresses in use");
    assert_eq!(finding.severity, Severity::Warning);
    assert!(finding.summary.contains(&case.first_pod().pod.to_string()));
    assert!(finding.fix[1].contains(&case.first_pod().id));
}

#[test]
fn two_pods_with_one_address_are_both_named_and_the_holder_of_the_lease_stays() {
    let mut case = Case::healthy();
    let holder = case.runtime().sandboxes[1].clone();
    case.first_pod().addresses.clone_from(&holder.addresses);
    let other = case.first_pod().pod.clone();
    let finding = case.finds(LEASES, "2 running pods share the address");
    assert_eq!(finding.severity, Severity::Critical);
    assert!(finding.summary.contains(&holder.pod.name) && finding.summary.contains(&other.name));
    let command = format!(
        "kubectl -n default delete pod {}  # loses its emptyDir data",
        other.name
    );
    assert_eq!(finding.fix, [command]);

    case.0.node = Observed::Failed("no answer".into());
    case.finds(LEASES, "share the address");
}

#[test]
fn a_cached_result_gives_the_namespace_and_the_gateways_of_default_routes() {
    let result = json!({"result": {
        "interfaces": [{"name": "dummy1", "sandbox": "0"}, {"name": "eth0", "sandbox": "/var/run/netns/a"}],
        "ips": [{"gateway": "fd00::1"}, {"gateway": "10.0.0.1"}],
        "routes": [{"dst": "10.0.0.0/8"}, {"dst": "0.0.0.0/0"}, {"dst": "::/0", "gw": "fd00::9"}]}});
    let side = cni::cached_pod_side(&result.to_string()).unwrap();
    assert_eq!(
        json!(side),
        json!({"namespace": "/var/run/netns/a", "default_gateways": ["10.0.0.1", "fd00::9"], "destinations": ["10.0.0.0/8"]})
    );
}

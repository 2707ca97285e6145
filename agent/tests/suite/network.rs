//! What the tests of the pod network share: ways to change the healthy node's network, and other layouts of it.

use std::sync::Arc;

use nodetend::actions::{self, Action, Goal, Verify};
use nodetend::model::{
    AddressLease, BRIDGE_IP6TABLES, CacheFile, CniFile, FlannelFiles, Flanneld, IPV6_FORWARD, Link, Neighbour,
    Observed, Plan, Pod, Route,
};
use nodetend::parse::cni;
use serde_json::{Value, json};

use crate::fixture::Case;

pub type Change = fn(&mut Case);

impl Case {
    pub fn network(&mut self) -> &mut nodetend::model::Network {
        Arc::make_mut(self.0.network.seen_mut().unwrap())
    }

    pub fn cni_files(&mut self, files: &[(&str, Value)]) {
        let file = |(name, config): &(&str, Value)| CniFile {
            path: format!("/etc/cni/net.d/{name}"),
            modified_at: jiff::Timestamp::UNIX_EPOCH,
            config: cni::config(&config.to_string()),
        };
        self.cni().files = files.iter().map(file).collect();
    }

    pub fn without_flannel(mut self) -> Self {
        self.cni().flanneld = None;
        self.cni().subnet_env = Observed::Absent("none".into());
        self.links().retain(|link| link.name != "flannel.1");
        self.node().annotations.clear();
        self
    }

    pub fn without_bridge(mut self) -> Self {
        self.links().retain(|link| link.name != "cni0");
        self.links().iter_mut().for_each(|link| link.master = None);
        self
    }

    pub fn announce(&mut self, key: &str, value: &str) {
        let key = format!("flannel.alpha.coreos.com/{key}");
        self.node().annotations.insert(key, value.into());
    }

    pub fn backend(&mut self, backend: &str) {
        self.announce("backend-type", backend);
    }

    pub fn addresses(&mut self, link: &str, addresses: &[&str]) {
        self.link(link).addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
    }

    pub fn flanneld(&mut self) -> &mut Flanneld {
        self.cni().flanneld.as_mut().unwrap()
    }

    pub fn flannel_files(&mut self) -> &mut FlannelFiles {
        self.flanneld().files.seen_mut().unwrap()
    }

    pub fn flannel_pod(&mut self) -> &mut Pod {
        let pods = self.pods();
        pods.iter_mut().find(|pod| pod.host_network).unwrap()
    }

    /// Changes the network as the agent would have seen it happen, `seconds` ago.
    pub fn network_changed(&mut self, seconds: i64, change: impl FnOnce(&mut Self)) {
        let mut earlier = self.network().clone();
        if earlier.watched_since.is_none() {
            earlier.continue_from(None, self.ago(3600));
        }
        change(self);
        let at = self.ago(seconds);
        self.network().continue_from(Some(&earlier), at);
    }

    pub fn attach_veth(&mut self, name: &str, seconds_ago: i64) {
        let veth = Link {
            index: self.links().iter().map(|link| link.index).max().unwrap() + 1,
            name: name.into(),
            kind: "veth".into(),
            master: Some(self.link("cni0").index),
            ..Link::default()
        };
        self.network_changed(seconds_ago, |case| case.links().push(veth));
    }

    pub fn add_stuck_pod(&mut self) {
        let pod = Pod {
            phase: "Pending".into(),
            ..Pod::default()
        };
        self.pods().push(pod);
    }

    pub fn add_lease(&mut self, address: &str, sandbox: &str, seconds_ago: i64) {
        let lease = AddressLease {
            address: address.parse().unwrap(),
            sandbox: sandbox.into(),
            written_at: self.ago(seconds_ago),
        };
        self.cni().lease_stores.seen_mut().unwrap()[0].leases.push(lease);
    }

    pub fn add_result(&mut self, sandbox: &str, host_links: &[&str]) {
        let file = CacheFile {
            name: format!("cbr0-{sandbox}-eth0"),
            sandbox: sandbox.into(),
            empty: host_links.is_empty(),
            written_at: self.ago(3600),
            host_links: host_links.iter().map(ToString::to_string).collect(),
            inside: None,
        };
        self.cni().cache.seen_mut().unwrap().push(file);
    }

    pub fn plans(&self) -> Vec<Plan> {
        nodetend::checks::run(&self.0).plans().cloned().collect()
    }
}

pub fn host_local(name: &str, plugin: &str, bridge: &str, subnet: &str) -> Value {
    json!({"name": name, "plugins": [{"type": plugin, "bridge": bridge, "isGateway": true, "ipam": {"type": "host-local", "ranges": [[{"subnet": subnet}]]}}]})
}

pub fn flannel() -> (&'static str, Value) {
    (
        "10-flannel.conflist",
        json!({"name": "cbr0", "plugins": [{"type": "flannel"}]}),
    )
}

pub fn host_gw(case: &mut Case) {
    case.backend("host-gw");
    case.links().retain(|link| link.name != "flannel.1");
    case.cni().subnet_env.seen_mut().unwrap().mtu = Some(1500);
    let uplink = case.link("eth0").index;
    case.network().routes.iter_mut().for_each(|route| route.link = uplink);
}

pub fn canal(case: &mut Case) {
    let plugin = json!({"type": "calico", "ipam": {"type": "host-local", "subnet": "usePodCidr"}});
    case.cni_files(&[(
        "10-canal.conflist",
        json!({"name": "k8s-pod-network", "plugins": [plugin]}),
    )]);
    case.cni().subnet_env = Observed::Absent("none".into());
    case.links().retain(|link| link.name != "cni0");
}

/// The checks that each verification names. The plan has to end in one.
pub fn verified(plan: &Plan) -> Vec<String> {
    let steps = actions::steps(&plan.steps);
    assert!(matches!(steps.last(), Some(Action::Verify(_))), "{plan:#?}");
    let mut checks = Vec::new();
    for step in steps {
        if let Action::Verify(Verify(Goal::Pass(named))) = step {
            checks.extend(named);
        }
    }
    checks
}

/// Adds IPv6 as flanneld sets it up. The kernel gives that device 20 bytes less than flanneld gives the pods.
pub fn dual_stack(case: &mut Case) {
    let own = "fd00:10:244::/64".parse().unwrap();
    case.node().pod_cidrs.push(own);
    case.announce("public-ipv6", "fd00:77::11");
    case.announce("backend-v6-data", r#"{"VNI":1,"VtepMAC":"02:00:00:00:06:01"}"#);
    let env = case.cni().subnet_env.seen_mut().unwrap();
    env.networks.push("fd00:10:244::/56".parse().unwrap());
    env.subnets.push(own);
    case.host().sysctls.insert(BRIDGE_IP6TABLES.into(), "1".into());
    case.host().sysctls.insert(IPV6_FORWARD.into(), "1".into());
    let device = Link {
        index: 60,
        name: "flannel-v6.1".into(),
        mtu: 1430,
        mac: "02:00:00:00:06:01".into(),
        addresses: vec!["fd00:10:244::/128".parse().unwrap()],
        ..case.link("flannel.1").clone()
    };
    let route = Route {
        to: "fd00:10:244:1::/64".parse().unwrap(),
        via: "fd00:10:244:1::".parse().unwrap(),
        link: device.index,
    };
    let neighbour = Neighbour {
        link: device.index,
        address: route.via,
        mac: "02:00:00:00:06:02".into(),
    };
    let forwarding = Neighbour {
        address: "fd00:77::12".parse().unwrap(),
        ..neighbour.clone()
    };
    case.links().push(device);
    case.network().routes.push(route);
    case.network().neighbours.push(neighbour);
    case.network().fdb.push(forwarding);
}

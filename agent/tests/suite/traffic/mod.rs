//! Whether pod traffic flows, and where it stops.

mod cni_agents;
mod firewall;
mod fleet;
mod kernel_tables;
mod node_address;
mod partition;
pub mod reachability;
mod services;

use std::net::IpAddr;

use nodetend::model::{CniAgents, Observed, Pod, PodId};
use serde_json::json;

use crate::fixture::Case;

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn pod_id(name: &str) -> PodId {
    PodId {
        namespace: "kube-system".into(),
        name: name.into(),
        ..PodId::default()
    }
}

/// The healthy node, with its own address and its tunnel's.
fn addressed() -> Case {
    let mut case = Case::healthy();
    case.node().addresses = vec![ip("192.168.77.11")];
    let tunnel = case.link("flannel.1");
    tunnel.local = Some(ip("192.168.77.11"));
    tunnel.port = Some(8472);
    case
}

/// Adds a running pod of a DaemonSet, which has one container of the same name.
fn add_daemon<'a>(case: &'a mut Case, name: &str) -> &'a mut Pod {
    let pods = case.pods();
    pods.push(Pod {
        id: pod_id(name),
        controller: Some("DaemonSet".into()),
        phase: "Running".into(),
        host_network: true,
        containers: vec![name.into()],
        ..Pod::default()
    });
    pods.last_mut().unwrap()
}

fn with_plugin(plugin: &str) -> Case {
    let mut case = addressed().without_flannel().without_bridge();
    let config = json!({"name": "pods", "cniVersion": "0.3.1", "plugins": [{"type": plugin}]});
    case.cni_files(&[("10-pods.conflist", config)]);
    case.0.cni_agents = Observed::Seen(CniAgents::default());
    case
}

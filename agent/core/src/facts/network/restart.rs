//! The proof that a restarted flanneld will come back.
//!
//! Each part has to be seen to hold: what cannot be read is an obstacle too.

use std::time::Duration;

use ipnet::IpNet;

use super::{flannel, tunnel};
use crate::facts;
use crate::model::{
    BRIDGE_IP6TABLES, BRIDGE_IPTABLES, Container, FlannelFiles, FlannelOwner, Flanneld, NoVerdict, Pod, PodId, Runtime,
    Snapshot, image_key, outside, same_family,
};

/// The kubelet doubles its pause before each restart of a container, until one has run for this long.
const BACK_OFF_RESET: Duration = Duration::from_mins(10);
/// From this many restarts on, the pause may be longer than a minute.
const RESTARTS_FOR_LONG_BACK_OFF: u32 = 4;

/// Why flanneld may not come back, or not as it is now.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("{what} cannot be checked: {why}")]
    Unseen { what: &'static str, why: String },
    #[error("flanneld is not running")]
    NotRunning,
    #[error("no container or unit is known that would start flanneld again")]
    NoOwner,
    #[error("flanneld may still be starting")]
    Starting,
    #[error("{0}, which flanneld needs to start, is gone")]
    Missing(String),
    #[error("{0} is not executable, so flanneld would not start again")]
    NotExecutable(String),
    #[error("{0} has changed since flanneld started, so a restart could be an upgrade")]
    Changed(String),
    #[error("br_netfilter is not loaded, and flanneld 0.26 and later does not start without it")]
    NoBridgeFilter,
    #[error("this Node has no podCIDR, so flanneld would not start again")]
    NoPodCidr,
    #[error("{0} is outside flannel's Network, so flanneld would not start again")]
    OutsideNetwork(IpNet),
    #[error("there is no {0} default route, so flanneld would not find its uplink again")]
    NoDefaultRoute(&'static str),
    #[error("a restart may announce a new MAC for only one of two address families, which flannel's peers overlook")]
    OverlookedByPeers,
    #[error("the kubelet is not running, so it would not start flanneld again")]
    KubeletDown,
    #[error("the Node is not Ready, so the kubelet may not start flanneld again")]
    NodeNotReady,
    #[error("{0} is not known to the API as a live pod, so it might not start again")]
    PodNotLive(PodId),
    #[error("{pod} is not healthy ({waiting})")]
    PodWaiting { pod: PodId, waiting: String },
    #[error("{0} has restarted lately, so the kubelet may wait minutes before it starts flanneld again")]
    BackingOff(PodId),
    #[error("the image {0} would have to be pulled again")]
    ImageNeedsPull(String),
    #[error("flannel runs inside {unit}, which may not start again: {obstacle}")]
    Kubelet {
        unit: String,
        obstacle: Box<facts::restart::Obstacle>,
    },
}

impl Obstacle {
    /// Whether harm was seen, as opposed to safety not being seen.
    pub fn is_certain(&self) -> bool {
        match self {
            Self::Unseen { .. } | Self::NotRunning | Self::NoOwner | Self::Starting | Self::BackingOff(_) => false,
            Self::Kubelet { obstacle, .. } => obstacle.is_certain(),
            _ => true,
        }
    }
}

fn seen<T>(what: &'static str, observed: Result<T, NoVerdict>) -> Result<T, Obstacle> {
    observed.map_err(|none| Obstacle::Unseen {
        what,
        why: none.reason().into(),
    })
}

/// Whether the unit is that of k3s, which runs flannel, the kubelet and perhaps the control plane in one process.
pub fn is_whole_service(snapshot: &Snapshot, owner: &FlannelOwner) -> bool {
    let FlannelOwner::Unit(unit) = owner else {
        return false;
    };
    snapshot.unit.seen().is_some_and(|kubelet| kubelet.name == *unit) || !unit.contains("flannel")
}

pub fn prove(snapshot: &Snapshot) -> Result<(), Obstacle> {
    let cni = seen("flanneld", snapshot.cni.need())?;
    let flanneld = cni.flanneld.as_ref().ok_or(Obstacle::NotRunning)?;
    let owner = flanneld.owner.as_ref().ok_or(Obstacle::NoOwner)?;
    let files = seen("flanneld's files", flanneld.files.need())?;
    files_are_unchanged(files)?;
    if !flanneld.follows_pod_cidr {
        return Err(Obstacle::Unseen {
            what: "the etcd that holds flannel's leases",
            why: "nodetend does not connect to it".into(),
        });
    }
    seen("the API server", snapshot.api_version.need())?;
    let networks = networks(snapshot, files);
    gets_a_lease(snapshot, networks)?;
    if flanneld.follows_default_route {
        has_default_routes(snapshot, networks)?;
    }
    match owner {
        FlannelOwner::Unit(unit) if is_whole_service(snapshot, owner) => whole_service_returns(snapshot, unit)?,
        FlannelOwner::Unit(_) => bridge_filter_is_loaded(snapshot)?,
        FlannelOwner::Container { pod, name } => {
            bridge_filter_is_loaded(snapshot)?;
            container_returns(snapshot, flanneld, pod, name)?;
        }
    }
    if flannel::is_starting(snapshot) {
        return Err(Obstacle::Starting);
    }
    if tunnel::peers_would_overlook_restart(snapshot) {
        return Err(Obstacle::OverlookedByPeers);
    }
    Ok(())
}

fn files_are_unchanged(files: &FlannelFiles) -> Result<(), Obstacle> {
    if let Some(path) = files.missing.first() {
        return Err(Obstacle::Missing(path.clone()));
    }
    if !files.executable {
        return Err(Obstacle::NotExecutable(files.program.clone()));
    }
    if let Some(path) = files.changed.first() {
        return Err(Obstacle::Changed(path.clone()));
    }
    Ok(())
}

/// flannel's Networks, from net-conf.json or else from subnet.env.
fn networks<'a>(snapshot: &'a Snapshot, files: &'a FlannelFiles) -> &'a [IpNet] {
    match snapshot.cni.seen().and_then(|cni| cni.subnet_env.seen()) {
        Some(env) if files.networks.is_empty() => &env.networks,
        _ => &files.networks,
    }
}

/// flanneld exits unless the Node has a podCIDR inside each of its Networks.
fn gets_a_lease(snapshot: &Snapshot, networks: &[IpNet]) -> Result<(), Obstacle> {
    let node = seen("the Node", snapshot.node.need())?;
    if node.pod_cidrs.is_empty() {
        return Err(Obstacle::NoPodCidr);
    }
    if let Some(cidr) = node.pod_cidrs.iter().find(|cidr| outside(networks, **cidr)) {
        return Err(Obstacle::OutsideNetwork(*cidr));
    }
    for network in networks {
        if !node.pod_cidrs.iter().any(|cidr| network.contains(cidr)) {
            return Err(Obstacle::NoPodCidr);
        }
    }
    // A Node's podCIDR never changes, so flanneld's annotations show that it has accepted this one.
    if networks.is_empty() && flannel::backend(snapshot).is_none() {
        return Err(Obstacle::Unseen {
            what: "flannel's Network",
            why: "neither subnet.env nor net-conf.json names it".into(),
        });
    }
    Ok(())
}

/// Unless a flag names its uplink, flanneld exits without a default route in the family of each Network.
fn has_default_routes(snapshot: &Snapshot, networks: &[IpNet]) -> Result<(), Obstacle> {
    let routes = &seen("the default route", snapshot.network.need())?.routes;
    for &network in networks {
        if !routes
            .iter()
            .any(|route| route.to.prefix_len() == 0 && same_family(route.to, network))
        {
            return Err(Obstacle::NoDefaultRoute(match network {
                IpNet::V4(_) => "IPv4",
                IpNet::V6(_) => "IPv6",
            }));
        }
    }
    Ok(())
}

fn bridge_filter_is_loaded(snapshot: &Snapshot) -> Result<(), Obstacle> {
    let host = seen("br_netfilter", snapshot.host.need())?;
    for subnet in seen("the pod network", flannel::subnets(snapshot))? {
        let key = match subnet {
            IpNet::V4(_) => BRIDGE_IPTABLES,
            IpNet::V6(_) => BRIDGE_IP6TABLES,
        };
        if !host.sysctls.contains_key(key) {
            return Err(Obstacle::NoBridgeFilter);
        }
    }
    Ok(())
}

/// k3s loads br_netfilter itself.
fn whole_service_returns(snapshot: &Snapshot, unit: &str) -> Result<(), Obstacle> {
    let kubelet = seen("the kubelet", snapshot.kubelet.need())?;
    let process = kubelet.process.as_ref().ok_or(Obstacle::KubeletDown)?;
    if process.exe_replaced || seen("the kubelet's unit", snapshot.unit.need())?.needs_reload {
        return Err(Obstacle::Changed(unit.into()));
    }
    facts::restart::prove_node(snapshot).map_err(|obstacle| Obstacle::Kubelet {
        unit: unit.into(),
        obstacle: Box::new(obstacle),
    })
}

fn container_returns(snapshot: &Snapshot, flanneld: &Flanneld, id: &PodId, name: &str) -> Result<(), Obstacle> {
    if seen("the kubelet", snapshot.kubelet.need())?.process.is_none() {
        return Err(Obstacle::KubeletDown);
    }
    if !seen("the Node", snapshot.node.need())?.is("Ready") {
        return Err(Obstacle::NodeNotReady);
    }
    seen("flannel's pod", snapshot.pods.need())?;
    let runtime = seen("the runtime", snapshot.runtime.need())?;
    let not_live = || Obstacle::PodNotLive(id.clone());
    let pod = snapshot.pod(&id.uid).ok_or_else(not_live)?;
    if pod.terminating || pod.phase != "Running" {
        return Err(not_live());
    }
    if !pod.daemon() && pod.static_uid.is_none() {
        return Err(Obstacle::Unseen {
            what: "the restart policy of flannel's pod",
            why: format!("{id} is neither a DaemonSet's nor a static pod"),
        });
    }
    if let Some(waiting) = &pod.waiting {
        return Err(Obstacle::PodWaiting {
            pod: id.clone(),
            waiting: waiting.clone(),
        });
    }
    let container = running_container(runtime, id, name).ok_or_else(not_live)?;
    if container.attempt >= RESTARTS_FOR_LONG_BACK_OFF && snapshot.age(flanneld.started_at) < BACK_OFF_RESET {
        return Err(Obstacle::BackingOff(id.clone()));
    }
    same_image_is_present(runtime, pod, container)
}

fn running_container<'a>(runtime: &'a Runtime, pod: &PodId, name: &str) -> Option<&'a Container> {
    let sandbox = runtime
        .sandboxes
        .iter()
        .find(|sandbox| sandbox.ready && sandbox.pod == *pod)?;
    runtime
        .containers
        .iter()
        .find(|container| container.running && container.sandbox == sandbox.id && container.name == name)
}

fn same_image_is_present(runtime: &Runtime, pod: &Pod, container: &Container) -> Result<(), Obstacle> {
    // A pod's images are in the order of its containers.
    let position = pod.containers.iter().position(|name| *name == container.name);
    let Some(wanted) = position.and_then(|position| pod.images.get(position)) else {
        return Err(Obstacle::PodNotLive(pod.id.clone()));
    };
    let key = image_key(wanted);
    // For this tag the pull policy defaults to Always.
    if key.ends_with(":latest") {
        return Err(Obstacle::ImageNeedsPull(wanted.clone()));
    }
    let wanted_keys = [key].into();
    let Some(image) = runtime.images.iter().find(|image| image.is_among(&wanted_keys)) else {
        return Err(Obstacle::ImageNeedsPull(wanted.clone()));
    };
    let running_keys = container
        .image_refs
        .iter()
        .map(|reference| image_key(reference))
        .collect();
    if !image.is_among(&running_keys) {
        return Err(Obstacle::Changed(format!("the image {wanted}")));
    }
    Ok(())
}

//! Links, addresses, routes and neighbours.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::cni::CniFiles;
use super::engine::{Context, Readings, Source};
use crate::config::Config;
use crate::facts;
use crate::facts::network::{forwarding, uplink};
use crate::host::netlink_socket::NetlinkSocket;
use crate::host::{Root, advertised_routes, netlink, netlink_events, netlink_lookups};
use crate::model::{CniKind, IpFamily, Network, NoVerdict};

/// Netlink announces every change of what is read here, so the period is only a safety net.
const POLLS_IN_A_PERIOD: u32 = 5;

#[derive(Default)]
pub struct Netlink {
    /// The indexes of the devices whose neighbours are read.
    vxlan_devices: Rc<RefCell<Vec<u32>>>,
}

#[derive(PartialEq)]
pub struct Inputs {
    uses_flannel: bool,
    /// The network is read after the pods, so that the devices of every pod that is listed are seen.
    sandboxes: Vec<String>,
    leases: Vec<String>,
    lookups: Vec<IpAddr>,
}

impl Source for Netlink {
    const NAME: &'static str = "netlink";
    const AFTER: &'static [&'static str] = &[CniFiles::NAME];
    type Inputs = Inputs;
    type Reading = Network;

    fn inputs(known: &Readings) -> Inputs {
        let mut inputs = Inputs {
            uses_flannel: uses_flannel(known),
            sandboxes: Vec::new(),
            leases: Vec::new(),
            lookups: uplink::worth_looking_up(&known.snapshot, &Network::default()),
        };
        if let Some(runtime) = known.snapshot.runtime.seen() {
            inputs.sandboxes = runtime.networked().map(|sandbox| sandbox.id.clone()).collect();
        }
        if let Some(stores) = known.snapshot.cni.seen().and_then(|cni| cni.lease_stores.seen()) {
            let leases = stores.iter().flat_map(|store| &store.leases);
            inputs.leases = leases.map(|lease| lease.sandbox.clone()).collect();
        }
        inputs
    }

    fn period(config: &Config) -> Duration {
        *config.timing.poll * POLLS_IN_A_PERIOD
    }

    fn watch(&mut self, context: &Context) {
        context.keep_watching(async |context| {
            netlink_events::watch(netlink_events::DEVICES, || context.trigger.notify_one()).await
        });
        let devices = self.vxlan_devices.clone();
        context.keep_watching(async move |context| {
            let is_vxlan = |index| devices.borrow().contains(&index);
            netlink_events::watch_neighbours(is_vxlan, || context.trigger.notify_one()).await
        });
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Network, NoVerdict> {
        let uses_flannel = uses_flannel(known);
        // The kernel makes a dump inside the call that asks for it, and may wait for its network lock there.
        let snapshot = known.snapshot.clone();
        let dump = move |root: &Root| {
            netlink::ensure_host_network(root)?;
            let mut socket = NetlinkSocket::open()?;
            let mut network = netlink::read(&mut socket, uses_flannel)?;
            let mut destinations = uplink::worth_looking_up(&snapshot, &network);
            destinations.extend(IpFamily::ALL.map(IpFamily::get_external_address));
            network.lookups = netlink_lookups::read(&mut socket, &destinations)?;
            if forwarding::has_ipv6_pods(&snapshot, &network) {
                advertised_routes::mark_links(root, &mut network.links)?;
            }
            Ok(network)
        };
        let mut network = context.blocking(Self::NAME, dump).await?;
        let earlier = known.snapshot.network.seen().map(Arc::as_ref);
        network.continue_from(earlier, crate::clock::now());
        self.vxlan_devices.replace(if uses_flannel {
            netlink::vxlan_devices(&network)
        } else {
            Vec::new()
        });
        Ok(network)
    }

    fn store(reading: Result<Network, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().network = reading.map(Arc::new).into();
    }
}

fn uses_flannel(known: &Readings) -> bool {
    facts::network::cni::active(&known.snapshot)
        .is_ok_and(|config| matches!(config.kind, CniKind::Flannel | CniKind::Canal))
}

//! Probes along the pod network to a few other nodes.

mod peer_nodes;

use std::mem::discriminant;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use peer_nodes::PeerNodes;

use super::engine::{Context, Patrol, Readings, Round, Source};
use super::network::Netlink;
use super::pod_namespaces::PodNamespaces;
use super::services::Service;
use crate::clock;
use crate::config::Config;
use crate::facts::network::costly_checks;
use crate::facts::network::destinations::{self, USUAL};
use crate::facts::network::origins::{self, Origin};
use crate::facts::network::{cni, peers, uplink};
use crate::host::probes::path::{self, Look};
use crate::host::{Root, netlink};
use crate::model::{Destination, Flow, Loss, NoVerdict, Path, Paths, Snapshot, skipped};

/// Two looks at every peer, with a search for the size limit, and the names of those that are lost.
const LONGEST_ROUND: Duration = Duration::from_secs(40);
const BEFORE_SECOND_LOOK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct PeerProbes(Patrol<Probing>);

#[derive(Clone, PartialEq)]
pub struct Orders {
    targets: Targets,
    /// One in which a DaemonSet has pods on the host's network.
    daemon_namespace: Option<String>,
}

#[derive(Clone, PartialEq)]
enum Targets {
    Routed(Vec<Destination>),
    /// The routes of other CNIs name no address to probe, so the pods of cluster DNS stand in.
    DnsPods {
        mtu: u32,
        origins: Vec<Origin>,
    },
}

impl Source for PeerProbes {
    const NAME: &'static str = "the probes of other nodes";
    const AFTER: &'static [&'static str] = &[Netlink::NAME, PodNamespaces::NAME];
    type Inputs = Result<Orders, NoVerdict>;
    type Reading = Paths;

    fn inputs(known: &Readings) -> Self::Inputs {
        orders(&known.snapshot)
    }

    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline + LONGEST_ROUND
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Paths, NoVerdict> {
        match orders(&known.snapshot) {
            Ok(orders) => self.0.ask(context, orders).await,
            Err(why) => {
                *self = Self::default();
                Err(why)
            }
        }
    }

    fn store(reading: Result<Paths, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().paths = reading.into();
    }
}

fn orders(snapshot: &Snapshot) -> Result<Orders, NoVerdict> {
    if snapshot.config.disables(costly_checks::REACHABILITY) {
        return skipped("disabled in the config");
    }
    cni::skip_before_join(snapshot)?;
    snapshot.network.need()?;
    if cni::any_active(snapshot).is_none() {
        return skipped("this node has no pod network");
    }
    // The routes are still known while the API server is away, although the backend is not.
    let routed = destinations::by_routes(snapshot);
    let targets = if !routed.is_empty() {
        Targets::Routed(routed)
    } else if peers::subnets(snapshot).is_ok() || !uplink::tunnels(snapshot).is_empty() {
        return skipped("this node has no route to another");
    } else {
        Targets::DnsPods {
            mtu: destinations::pod_mtu(snapshot),
            origins: origins::of(snapshot).into_iter().take(origins::TRIED).collect(),
        }
    };
    let mut pods = snapshot.known_pods().iter();
    let daemon = pods.find(|pod| pod.daemon() && pod.host_network);
    Ok(Orders {
        targets,
        daemon_namespace: daemon.map(|pod| pod.id.namespace.clone()),
    })
}

#[derive(Default)]
pub struct Probing {
    on_host_network: bool,
    last: Vec<Path>,
    nodes: PeerNodes,
}

impl Round for Probing {
    type Orders = Orders;
    type Answer = Paths;

    async fn go(&mut self, context: &Context, orders: &Orders) -> Result<Paths, NoVerdict> {
        if !self.on_host_network {
            let check = |root: &Root| Ok(netlink::ensure_host_network(root)?);
            context.blocking(PeerProbes::NAME, check).await?;
            self.on_host_network = true;
        }
        let has_fault = self.last.iter().any(|path| path.flow != Flow::Flows);
        let (all, origins) = match &orders.targets {
            Targets::Routed(all) => (all.clone(), &[][..]),
            Targets::DnsPods { mtu, origins } => (self.nodes.dns_pods(context, *mtu, has_fault).await?, &origins[..]),
        };
        let (usual, further) = all.split_at(all.len().min(USUAL));
        let mut probed = self.probe(context, usual, origins).await?;
        // Before this node is blamed, more peers get the chance to answer.
        if probed.iter().filter(|path| path.flow != Flow::Flows).count() > 1 {
            probed.extend(self.probe(context, further, origins).await?);
        }
        self.nodes
            .explain(context, &mut probed, orders.daemon_namespace.as_deref())
            .await;
        let shielded = self.nodes.are_shielded(context, &probed).await;
        self.last.clone_from(&probed);
        Ok(Paths { probed, shielded })
    }
}

impl Probing {
    async fn probe(&self, context: &Context, all: &[Destination], origins: &[Origin]) -> anyhow::Result<Vec<Path>> {
        let paths = try_join_all(all.iter().map(|to| self.probe_one(context, to, origins))).await;
        anyhow::Context::context(paths, "cannot send probes, which needs CAP_NET_RAW")
    }

    async fn probe_one(&self, context: &Context, to: &Destination, origins: &[Origin]) -> std::io::Result<Path> {
        let earlier = self.last.iter().find(|path| path.to.address == to.address);
        let is_known = |flow: Flow| earlier.is_some_and(|path| discriminant(&path.flow) == discriminant(&flow));
        let mut look = look_at(context, to, origins, earlier.map(|path| path.flow)).await?;
        let mut has_answered = look.was_answered || earlier.is_some_and(|path| path.has_answered);
        if look.flow != Flow::Flows && !is_known(look.flow) {
            tokio::time::sleep(BEFORE_SECOND_LOOK).await;
            look = look_at(context, to, origins, Some(look.flow)).await?;
            has_answered |= look.was_answered;
        }
        let since = match earlier {
            _ if look.flow == Flow::Flows || !context.is_watching() => None,
            Some(earlier) if is_known(look.flow) => earlier.since,
            _ => Some(clock::now()),
        };
        Ok(Path {
            to: to.clone(),
            flow: look.flow,
            has_answered,
            fails_from_pods: look.fails_from_pods,
            since,
            node: None,
        })
    }
}

/// A pod of cluster DNS that ignores this node is asked from `origins` too, since a policy may admit only pods.
async fn look_at(
    context: &Context,
    to: &Destination,
    origins: &[Origin],
    earlier: Option<Flow>,
) -> std::io::Result<Look> {
    let mut look = path::look(to, earlier).await?;
    if look.flow.loss().is_some_and(Loss::is_total) {
        let server = Service::dns(to.address, None);
        let tried = join_all(origins.iter().map(|origin| server.try_from(context, Some(origin)))).await;
        let tried: Vec<_> = tried.into_iter().flatten().flatten().collect();
        if tried.iter().any(Result::is_ok) {
            (look.flow, look.was_answered) = (Flow::Flows, true);
        } else {
            look.fails_from_pods = !tried.is_empty();
        }
    }
    Ok(look)
}

//! A few other Nodes, which the agent fetches only while this node lacks a route or has a doubtful forwarding entry.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;
use tokio::time::Instant;

use super::engine::{Context, Readings, Source};
use super::network::Netlink;
use crate::cluster::node;
use crate::facts::network::peers::{self, Doubts};
use crate::facts::network::uplink;
use crate::model::{NoVerdict, Peer, skipped};

#[derive(Default)]
pub struct Peers {
    /// When the API last said that there are none.
    alone_since: Option<Instant>,
    /// Neighbours without a route that were not found among the Nodes. Such a leftover can stay for good.
    unlisted: Vec<IpAddr>,
    /// Where the forwarding entry of each MAC led at the last reading.
    endpoints: HashMap<String, IpAddr>,
}

impl Source for Peers {
    const NAME: &'static str = "the API server's list of Nodes";
    const AFTER: &'static [&'static str] = &[Netlink::NAME];
    type Inputs = (Doubts, HashMap<String, IpAddr>);
    type Reading = Vec<Peer>;

    fn inputs(known: &Readings) -> Self::Inputs {
        let entries = uplink::forwarding_entries(&known.snapshot);
        let endpoints = entries.iter().map(|entry| (entry.mac.clone(), entry.address));
        (peers::doubts(&known.snapshot), endpoints.collect())
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Vec<Peer>, NoVerdict> {
        let (doubts, endpoints) = Self::inputs(known);
        // A single `check` has not seen the entries come, so it doubts them all.
        let has_moved = |(mac, address)| match self.endpoints.get(mac) {
            Some(earlier) => earlier != address,
            None => !context.is_watching(),
        };
        let doubts_an_entry = endpoints.iter().any(has_moved) || uplink::misdirected(&known.snapshot).is_some();
        self.endpoints = endpoints;
        let lacks_a_route = doubts.no_routes || doubts.unrouted.iter().any(|address| !self.unlisted.contains(address));
        if !lacks_a_route && !doubts_an_entry {
            self.alone_since = None;
            return skipped("this node has routes to peers, or needs none");
        }
        // Only "none" is remembered: a peer that was just deleted must not count as a lost route.
        let heartbeat = *known.config().timing.heartbeat;
        if doubts.no_routes && self.alone_since.is_some_and(|since| since.elapsed() < heartbeat) {
            return Ok(Vec::new());
        }
        let peers = node::fetch_peers(&context.api, &context.node_name).await?;
        if peers.is_empty() {
            self.alone_since = Some(Instant::now());
        }
        self.unlisted = doubts.unrouted;
        let listed: Vec<_> = peers
            .iter()
            .flat_map(|peer| &peer.pod_cidrs)
            .map(IpNet::network)
            .collect();
        self.unlisted.retain(|address| !listed.contains(address));
        Ok(peers)
    }

    fn store(reading: Result<Vec<Peer>, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().peers = reading.into();
    }
}

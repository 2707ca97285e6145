//! What the API server knows of the nodes that are probed. A path that flows costs no request.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout};

use crate::clock;
use crate::cluster::network::{self, DNS_NAMESPACE};
use crate::facts::network::destinations::{SMALLEST_MTU, USUAL, spread};
use crate::host::probes::path::route_mtu;
use crate::model::{Destination, Flow, NoVerdict, Node, Path, PeerNode, Way, age, skipped};
use crate::report::publish::Summary;
use crate::sources::engine::{Context, Seldom, within};

#[derive(Default)]
pub struct PeerNodes {
    /// By the address that is probed.
    lost: HashMap<IpAddr, Known>,
    dns_pods: Seldom<Result<Vec<Destination>, NoVerdict>>,
    shielded: Seldom<bool>,
}

#[derive(Clone)]
struct Known {
    first_asked: Instant,
    last_asked: Instant,
    node: Option<PeerNode>,
}

impl PeerNodes {
    /// Names the Nodes of faulty paths. A few with no excuse settle the verdict, so the rest are not looked up.
    pub async fn explain(&mut self, context: &Context, paths: &mut [Path], namespace: Option<&str>) {
        let mut faulty: Vec<_> = paths.iter_mut().filter(|path| path.flow != Flow::Flows).collect();
        let earlier = std::mem::take(&mut self.lost);
        let mut without_excuse = 0;
        for few in faulty.chunks_mut(USUAL) {
            let explain = async |path: &mut Path| {
                let known = refresh(context, &path.to, earlier.get(&path.to.address).cloned(), namespace).await;
                path.node.clone_from(&known.node);
                (path.to.address, known)
            };
            self.lost
                .extend(join_all(few.iter_mut().map(|path| explain(path))).await);
            without_excuse += few.iter().filter(|path| path.excuse().is_none()).count();
            if without_excuse >= USUAL {
                break;
            }
        }
    }

    /// One pod on each of a few other nodes.
    pub async fn dns_pods(
        &mut self,
        context: &Context,
        mtu: u32,
        in_doubt: bool,
    ) -> Result<Vec<Destination>, NoVerdict> {
        let timing = &context.config().timing;
        let keep_for = match self.dns_pods.last() {
            Some(Err(NoVerdict::Unknown(_))) => *timing.retry,
            Some(Ok(pods)) if pods.is_empty() => *timing.poll,
            _ if in_doubt => *timing.poll,
            _ => *timing.heartbeat,
        };
        let fetch = async |earlier: Option<Result<Vec<_>, _>>| {
            let earlier = earlier.and_then(Result::ok);
            let fetch = fetch_dns_pods(context, earlier.as_deref().unwrap_or_default());
            let fetched = within(*timing.source_deadline, "the API server", fetch).await;
            fetched.or_else(|why| earlier.ok_or(why))
        };
        let mut pods = self.dns_pods.get(keep_for, fetch).await.clone()?;
        for pod in &mut pods {
            pod.mtu = mtu.min(route_mtu(pod.address).unwrap_or(SMALLEST_MTU));
        }
        if pods.is_empty() {
            return skipped("no pod of cluster DNS runs on another node, so there is nothing to probe");
        }
        Ok(pods)
    }

    /// Whether a NetworkPolicy may keep the pods that are silent from answering.
    pub async fn are_shielded(&mut self, context: &Context, paths: &[Path]) -> bool {
        let is_silent_pod = |path: &Path| matches!(path.to.way, Way::DnsPod { .. }) && path.flow != Flow::Flows;
        if !paths.iter().any(is_silent_pod) {
            self.shielded = Seldom::default();
            return false;
        }
        let timing = &context.config().timing;
        let ask = async |_| {
            let listed = timeout(
                *timing.source_deadline,
                network::has_network_policy(&context.api, DNS_NAMESPACE),
            );
            !matches!(listed.await, Ok(Ok(false)))
        };
        *self.shielded.get(*timing.heartbeat, ask).await
    }
}

async fn fetch_dns_pods(context: &Context, earlier: &[Destination]) -> Result<Vec<Destination>, NoVerdict> {
    let mut endpoints = match network::dns_endpoints(&context.api).await {
        Err(error) if error.code() == Some(403) => return skipped("these credentials cannot find a pod to probe"),
        endpoints => endpoints?.unwrap_or_default(),
    };
    let mut nodes = vec![Some(context.node_name.clone()), None];
    endpoints.retain(|endpoint| {
        let is_new = !nodes.contains(&endpoint.node);
        nodes.push(endpoint.node.clone());
        is_new
    });
    crate::sort::by_key(&mut endpoints, |endpoint| {
        (endpoint.node.as_ref() < Some(&context.node_name), endpoint.node.clone())
    });
    let mut pods = Vec::new();
    for endpoint in spread(endpoints.len()).into_iter().map(|position| &endpoints[position]) {
        let name = endpoint.node.clone().unwrap_or_default();
        let way = Way::DnsPod { node: name.clone() };
        if let Some(known) = earlier
            .iter()
            .find(|pod| pod.address == endpoint.address.ip() && pod.way == way)
        {
            pods.push(known.clone());
            continue;
        }
        let node = match network::other_node(&context.api, &name).await {
            // A kubelet may read only its own Node.
            Err(error) if error.code() == Some(403) => None,
            node => node?,
        };
        pods.push(Destination {
            address: endpoint.address.ip(),
            underlay: node.and_then(|node| node.addresses.first().copied()),
            way,
            mtu: 0,
        });
    }
    Ok(pods)
}

/// The longer a fault lasts, the less often is its Node read: in a fault of the whole cluster, every agent asks.
async fn refresh(context: &Context, to: &Destination, earlier: Option<Known>, namespace: Option<&str>) -> Known {
    let timing = &context.config().timing;
    let now = Instant::now();
    if let Some(known) = &earlier {
        let lasted = known.last_asked - known.first_asked;
        if now - known.last_asked < lasted.min(*timing.heartbeat).max(*timing.retry) {
            return known.clone();
        }
    }
    let name = earlier
        .as_ref()
        .and_then(|known| Some(known.node.as_ref()?.name.clone()));
    let node = timeout(*timing.source_deadline, fetch(context, to, name, namespace)).await;
    Known {
        first_asked: earlier.as_ref().map_or(now, |known| known.first_asked),
        last_asked: now,
        node: node.ok().flatten().or(earlier.and_then(|known| known.node)),
    }
}

async fn fetch(context: &Context, to: &Destination, name: Option<String>, namespace: Option<&str>) -> Option<PeerNode> {
    let name = match (name, &to.way) {
        (Some(name), _) => name,
        (None, Way::DnsPod { node }) => node.clone(),
        (None, _) => network::node_at(&context.api, to.underlay?, namespace?).await.ok()??,
    };
    let excuse = match network::other_node(&context.api, &name).await.ok()? {
        None => Some("was deleted".into()),
        Some(_) if has_left(context, to).await => Some("no longer has that pod".into()),
        Some(node) => excuse(&node, *context.config().timing.settle),
    };
    Some(PeerNode { name, excuse })
}

async fn has_left(context: &Context, to: &Destination) -> bool {
    if !matches!(to.way, Way::DnsPod { .. }) {
        return false;
    }
    let listed = network::dns_endpoints(&context.api).await;
    listed.is_ok_and(|listed| {
        listed
            .iter()
            .flatten()
            .all(|endpoint| endpoint.address.ip() != to.address)
    })
}

fn excuse(node: &Node, settle: Duration) -> Option<String> {
    if !node.is("Ready") {
        return Some("is not Ready".into());
    }
    if node.unschedulable || node.deleted_at.is_some() {
        return Some("is cordoned".into());
    }
    let ready_since = node.condition("Ready").and_then(|ready| ready.since);
    if ready_since.is_some_and(|since| age(clock::now(), since) < settle) {
        return Some("has only just become Ready".into());
    }
    Some(format!("reports {}", Summary::on(node)?.own_network_fault()?))
}

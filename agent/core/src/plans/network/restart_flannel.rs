//! Restarts flanneld, which then sets up its device, annotations, subnet.env and routes afresh.

use super::ids;
use crate::actions::{self, Action, Goal};
use crate::facts::network::restart::Obstacle;
use crate::facts::network::{cni, flannel, peers, restart, tunnel};
use crate::model::{CniKind, FlannelOwner, Grade, Plan, Snapshot};
use crate::text::shell;

/// A restart and its verification, alone or as the first part of a longer plan.
pub struct Restart {
    pub steps: Vec<Action>,
    pub grade: Grade,
    pub blocked: Option<String>,
}

impl Restart {
    /// `None` if nothing is known that would start flanneld again.
    pub fn of(snapshot: &Snapshot) -> Option<Self> {
        let owner = flannel::owner(snapshot)?;
        let passing = passing_afterwards(snapshot).into_iter().map(Into::into).collect();
        let grade = if restart::is_whole_service(snapshot, owner) {
            Grade::Disruptive
        } else {
            Grade::Safe
        };
        Some(Self {
            steps: vec![
                actions::RestartFlannel(owner.clone()).into(),
                actions::Verify(Goal::Pass(passing)).into(),
            ],
            grade,
            blocked: restart::prove(snapshot).err().map(|obstacle| obstacle.to_string()),
        })
    }
}

pub fn plan(snapshot: &Snapshot, check: &'static str) -> Option<Plan> {
    let restart = Restart::of(snapshot)?;
    Some(actions::plan(&snapshot.node_name, &[check], restart.grade, restart.steps).blocked_by(restart.blocked))
}

/// The restart by hand. Where it would do harm, it is only named in a remark.
pub fn command(snapshot: &Snapshot) -> String {
    let mut command = match flannel::owner(snapshot) {
        Some(FlannelOwner::Unit(unit)) => format!("systemctl restart {}", shell(unit)),
        Some(FlannelOwner::Container { pod, .. }) => {
            format!("kubectl -n {} delete pod {}", shell(&pod.namespace), shell(&pod.name))
        }
        None => return "# start or restart flanneld on this node".into(),
    };
    // Peers notice when this annotation comes back, and then read the others too.
    if tunnel::peers_would_overlook_restart(snapshot)
        && let Some(key) = snapshot.node.seen().and_then(|node| node.flannel_key("backend-type"))
    {
        let node = shell(&snapshot.node_name);
        command = format!("kubectl annotate node {node} {}- && {command}", shell(&key));
    }
    match restart::prove(snapshot) {
        Err(Obstacle::OverlookedByPeers) => command,
        Err(obstacle) if obstacle.is_certain() => format!("# {obstacle}; once that is settled: {command}"),
        _ => command,
    }
}

fn lacks_peer_entries(snapshot: &Snapshot) -> bool {
    let families = peers::entries(snapshot).unwrap_or_default();
    families.iter().any(|family| !family.missing.is_empty())
}

/// The checks that pass in this layout once flanneld is back. One that is skipped would never verify the restart.
fn passing_afterwards(snapshot: &Snapshot) -> Vec<&'static str> {
    let Some(state) = snapshot.cni.seen() else {
        return Vec::new();
    };
    let mut checks = Vec::new();
    let plugin_reads_it = cni::active(snapshot).is_ok_and(|config| config.kind == CniKind::Flannel);
    if plugin_reads_it || state.subnet_env.seen().is_some() {
        checks.push(ids::SUBNET_ENV);
    }
    if !state.flannel_uses_etcd() {
        checks.push(ids::VTEP_MAC);
        // The routes come last. A repair that ended before them would be followed by a second restart, for their sake.
        if lacks_peer_entries(snapshot) || has_a_route_for_each_peer(snapshot) {
            checks.push(ids::PEER_ROUTES);
        }
    }
    checks.retain(|check| !snapshot.config.disables(check));
    checks
}

/// Whether this node has peers, and a backend that routes to them one by one.
fn has_a_route_for_each_peer(snapshot: &Snapshot) -> bool {
    let Some(&own) = flannel::subnets(snapshot).unwrap_or_default().first() else {
        return false;
    };
    let per_peer = match flannel::backend(snapshot) {
        Some(backend) => ["vxlan", "host-gw"].contains(&backend),
        // A Node that has registered again names no backend. Without a device, it could be any.
        None => matches!(tunnel::device(snapshot, own), Ok(Some(link)) if link.kind == "vxlan"),
    };
    per_peer && peers::routes(snapshot, own).is_ok_and(|routes| !routes.is_empty())
}

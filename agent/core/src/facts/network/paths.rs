//! Which unanswered probes show a fault. A site may drop probes on purpose, and a peer may simply be down.

use super::origins::Policies;
use crate::model::{Flow, Path, Paths, Services, Snapshot, Way};

pub struct Judged<'a> {
    pub flowing: Vec<&'a Path>,
    pub lost: Vec<&'a Path>,
    /// Lost paths whose peer has a reason of its own.
    pub excused: Vec<&'a Path>,
}

impl<'a> Judged<'a> {
    pub fn of(snapshot: &Snapshot, paths: &'a Paths) -> Self {
        let (flowing, faulty): (Vec<_>, Vec<_>) = paths.probed.iter().partition(|path| path.flow == Flow::Flows);
        let (excused, mut lost): (Vec<_>, Vec<_>) = faulty.into_iter().partition(|path| path.excuse().is_some());
        let another_answers = paths
            .probed
            .iter()
            .any(|path| path.flow.loss().is_none_or(|loss| !loss.is_total()));
        lost.retain(|path| {
            // A node that joins has its routes a moment before its peers have theirs.
            let is_new = !path.has_answered && path.since.is_some_and(|since| snapshot.unsettled(since));
            !is_new && shows_a_fault(snapshot, paths, path, another_answers)
        });
        Self { flowing, lost, excused }
    }
}

fn shows_a_fault(snapshot: &Snapshot, paths: &Paths, path: &Path, another_answers: bool) -> bool {
    let admits_probes = snapshot.firewall.seen().is_some_and(|firewall| firewall.admits_probes);
    let is_tunnel = matches!(path.to.way, Way::Tunnel { .. });
    // Nothing between the nodes can tell a probe inside a tunnel from other traffic.
    let would_be_answered = is_tunnel && admits_probes;
    match (path.flow, &path.to.way) {
        (Flow::Flows, _) => false,
        (Flow::TooLarge { .. } | Flow::BadChecksums, _) => true,
        (Flow::Silent, Way::DnsPod { .. }) if path.has_answered => true,
        (_, Way::DnsPod { .. }) => is_beyond_any_policy(snapshot, paths, path),
        (Flow::OnlyUnderlay { to_icmp }, _) => path.has_answered || to_icmp || would_be_answered,
        // Without its Node, it may be one that has been down for months.
        (Flow::Silent, _) => path.has_answered || (path.node.is_some() && (another_answers || would_be_answered)),
    }
}

/// A policy may keep cluster DNS from answering a node, or a pod from sending. None keeps it from answering pods.
fn is_beyond_any_policy(snapshot: &Snapshot, paths: &Paths, path: &Path) -> bool {
    let may_have_policy = paths.shielded || Policies::of(snapshot) == Policies::OwnKinds;
    if !may_have_policy {
        return path.has_answered || path.fails_from_pods;
    }
    let mut probes = snapshot.services.seen().into_iter().flat_map(Services::probes);
    let pods_may_send = probes.any(|probe| probe.silence().is_none());
    path.fails_from_pods && pods_may_send
}

/// Whether no peer answers along the pod network, and some do at their own address.
pub fn loses_only_the_pod_network(snapshot: &Snapshot) -> bool {
    snapshot.paths.seen().is_some_and(|paths| {
        let judged = Judged::of(snapshot, paths);
        let has_underlay = |path: &&Path| matches!(path.flow, Flow::OnlyUnderlay { .. });
        judged.flowing.is_empty() && judged.lost.iter().any(has_underlay)
    })
}

/// Whether a probe has just been answered through the tunnel to the node at this address.
pub fn is_answered_from(snapshot: &Snapshot, underlay: std::net::IpAddr) -> bool {
    let mut paths = snapshot.paths.seen().into_iter().flat_map(|paths| &paths.probed);
    paths.any(|path| path.to.underlay == Some(underlay) && path.flow.loss().is_none_or(|loss| !loss.is_total()))
}

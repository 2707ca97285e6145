//! A snapshot with more pods than a lab can run, made from that of a node with one.

use std::sync::Arc;

use nodetend::model::Snapshot;

/// Adds copies of the pod `web`, with all that the sources have read of it. Copy N has the namespace /run/netns/many-N.
pub fn with_copies(original: &Snapshot, copies: u32) -> Option<Snapshot> {
    let mut snapshot = original.clone();
    let pods = Arc::make_mut(snapshot.pods.seen_mut()?);
    let runtime = Arc::make_mut(snapshot.runtime.seen_mut()?);
    let cni = Arc::make_mut(snapshot.cni.seen_mut()?);
    let network = Arc::make_mut(snapshot.network.seen_mut()?);
    let namespaces = Arc::make_mut(snapshot.pod_namespaces.seen_mut()?);

    let mut pod = pods.iter().find(|pod| pod.id.name == "web")?.clone();
    let mut sandbox = runtime.sandboxes.iter().find(|one| one.pod == pod.id)?.clone();
    let mut container = runtime.containers.iter().find(|one| one.sandbox == sandbox.id)?.clone();
    let mut result = cni.cache.seen()?.iter().find(|one| one.sandbox == sandbox.id)?.clone();
    let mut lease = cni.lease_stores.seen()?.first()?.leases.first()?.clone();
    let mut veth = network.links.iter().find(|link| link.kind == "veth")?.clone();
    let mut namespace = namespaces.first()?.clone();
    for number in 1..=copies {
        pod.id.name = format!("web-{number}");
        pod.id.uid = format!("{:036x}", fastrand::u128(..));
        sandbox.id = format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..));
        sandbox.pod = pod.id.clone();
        container.id = sandbox.id.chars().rev().collect();
        container.sandbox.clone_from(&sandbox.id);
        lease.sandbox.clone_from(&sandbox.id);
        veth.index = 1000 + number;
        veth.name = format!("veth{number:08x}");
        namespace.sandbox.clone_from(&sandbox.id);
        namespace.path = format!("/run/netns/many-{number}");
        namespace.links.iter_mut().find(|link| link.name == "eth0")?.peer = Some(veth.index);
        result.name = format!("cbr0-{}-eth0", sandbox.id);
        result.sandbox.clone_from(&sandbox.id);
        result.host_links = vec!["cni0".into(), veth.name.clone()];
        result.inside.as_mut()?.namespace.clone_from(&namespace.path);

        pods.push(pod.clone());
        runtime.sandboxes.push(sandbox.clone());
        runtime.containers.push(container.clone());
        cni.cache.seen_mut()?.push(result.clone());
        cni.lease_stores.seen_mut()?.first_mut()?.leases.push(lease.clone());
        network.links.push(veth.clone());
        namespaces.push(namespace.clone());
    }
    Some(snapshot)
}

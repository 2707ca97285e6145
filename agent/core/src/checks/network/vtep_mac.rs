//! What the Node's flannel annotations tell its peers.

use crate::checks::{Check, Verdict};
use crate::facts::network::flannel;
use crate::facts::network::tunnel::{self, AnnouncementFault};
use crate::model::{Finding, Severity, Snapshot};
use crate::plans::network::{ids, restart_flannel};

pub const CHECK: Check = Check {
    id: ids::VTEP_MAC,
    title: "Peers have the wrong MAC for this node's VXLAN device, or none",
    symptom: "Pods on other nodes cannot reach pods on this one. Packets arrive on UDP 8472 and vanish.",
    cause: "Peers send to the `VtepMAC` in the Node's flannel annotation. systemd 242 and later may change the device's MAC after \
            flanneld has published it; and a Node that registered again has no annotation at all, whatever the backend.",
    fix: "Restart flanneld. To keep systemd from changing it again, give `flannel*` a `.link` file with `MACAddressPolicy=none`.",
    repair: Some(
        "Restarts flanneld, and verifies that device and annotation agree. Safe, except under k3s. On a dual-stack Node \
                  with one wrong MAC it is withheld, because peers overlook a change to one family; the printed fix makes them look.",
    ),
    explained_by: &["network.cni-config", "network.subnet-env", "network.vxlan-address"],
    run,
};

const KEEP_MAC: &str =
    r"printf '[Match]\nOriginalName=flannel*\n[Link]\nMACAddressPolicy=none\n' >/etc/systemd/network/10-flannel.link";

fn run(snapshot: &Snapshot) -> Verdict {
    let finding = match tunnel::announcement_fault(snapshot)? {
        None => return Ok(Vec::new()),
        Some(AnnouncementFault::NoAnnotations) => {
            let summary = "the Node has no flannel annotations, so no peer has a route to it";
            Finding::new(Severity::Critical, "annotations", summary).fix(restart_flannel::command(snapshot))
        }
        Some(AnnouncementFault::WrongMac { link, announced }) => {
            let summary = format!(
                "{} has the MAC {}, but peers send to {announced}; inbound overlay traffic is lost",
                link.name, link.mac
            );
            Finding::new(Severity::Critical, &link.name, summary)
                .fix(restart_flannel::command(snapshot))
                .fix(KEEP_MAC)
        }
    };
    flannel::wait_for_start(snapshot, &finding.summary)?;
    Ok(vec![finding.plan(restart_flannel::plan(snapshot, CHECK.id))])
}

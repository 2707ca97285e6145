//! Free pod addresses against free pod slots.

use crate::checks::{Check, Verdict};
use crate::facts::capacity::Slots;
use crate::facts::kubelet;
use crate::facts::network::leases::{self, Pool};
use crate::facts::network::ranges::PodRanges;
use crate::model::{Finding, Severity, Snapshot};
use crate::text::list;

pub const CHECK: Check = Check {
    id: "capacity.addresses",
    title: "The node runs out of pod addresses before pod slots",
    symptom: "Pods are scheduled here and then fail with `no IP addresses available in range set`.",
    cause: "The scheduler counts pod slots, not addresses. A /24 has 253 addresses and a /26 has 61, whatever maxPods says.",
    fix: "Lower maxPods to fit, or give nodes a larger range with the controller manager's `--node-cidr-mask-size`.",
    repair: None,
    explained_by: &["network.ip-leases"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    kubelet::joined(snapshot)?;
    let Pool { usable, free } = leases::pool(snapshot)?;
    let slots = Slots::of(snapshot)?;
    let free_slots = slots.free();
    if free >= free_slots {
        return Ok(Vec::new());
    }
    let ranges = PodRanges::of(snapshot)?;
    let summary = format!(
        "{free} of {usable} pod addresses are free, but the scheduler sees {free_slots} free slots; {} {}",
        ranges.source,
        list(ranges.subnets())
    );
    let severity = if free == 0 { Severity::Warning } else { Severity::Info };
    let advice = if slots.limit > usable {
        format!("# set maxPods to at most {usable}, or rejoin the node with a larger range")
    } else {
        let (leased, limit) = (usable - free, slots.limit);
        format!(
            "# the range is large enough for {limit} pods, but {leased} addresses are leased; `network.ip-leases` names those that no pod uses once they are old enough"
        )
    };
    Ok(vec![
        Finding::new(severity, "addresses", summary)
            .with("headroom", free)
            .fix(advice),
    ])
}

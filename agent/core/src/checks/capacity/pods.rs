//! The number of pods against the kubelet's limit.

use crate::checks::{Check, Verdict};
use crate::facts::capacity::{Slots, headroom};
use crate::model::{Finding, Severity, Snapshot};

pub const CHECK: Check = Check {
    id: "capacity.pods",
    title: "The node has reached its pod limit",
    symptom: "Pods are Pending with `Too many pods` (`Insufficient pods` before 1.19) or fail with `OutOfpods`, while the node \
              has CPU and memory to spare.",
    cause: "The kubelet's `maxPods`, or `podsPerCore` times the cores, caps the number of pods. DaemonSets and host-network pods \
            count. On EKS the figure mirrors the instance type's address quota.",
    fix: "Add nodes or raise the limit. On EKS, raising maxPods alone leaves pods without addresses: use prefix delegation or a \
          larger instance type.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let slots = Slots::of(snapshot)?;
    let a_tenth_is_free = slots.free() * 10 >= slots.limit.max(1);
    if a_tenth_is_free {
        return Ok(Vec::new());
    }
    let settings = snapshot.settings();
    let by_cores =
        settings.is_some_and(|settings| settings.pods_per_core > 0 && (slots.limit as u64) < settings.max_pods);
    let setting = if by_cores { "podsPerCore" } else { "maxPods" };
    let origin = settings.map_or("the kubelet's config", |settings| settings.origin(setting));
    let advice = if uses_aws_cni(snapshot) {
        "# the limit mirrors this instance type's address quota: enable prefix delegation or use a larger type, not a higher maxPods alone".to_owned()
    } else {
        format!("# add nodes, or raise {setting} ({origin}) if the pod range has the addresses")
    };
    let summary = format!(
        "{} of {} pod slots are taken, {} by DaemonSets; the limit is {setting} ({origin})",
        slots.taken, slots.limit, slots.by_daemon_sets
    );
    let severity = if slots.free() == 0 {
        Severity::Warning
    } else {
        Severity::Info
    };
    Ok(vec![
        Finding::new(severity, "pods", summary)
            .with("headroom", headroom(snapshot))
            .fix(advice),
    ])
}

fn uses_aws_cni(snapshot: &Snapshot) -> bool {
    let Some(file) = snapshot.cni.seen().and_then(|cni| cni.active_file()) else {
        return false;
    };
    file.config.as_ref().is_ok_and(|config| config.plugin == "aws-cni")
}

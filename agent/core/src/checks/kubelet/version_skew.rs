use crate::checks::{Check, Verdict};
use crate::facts::kubelet::{joined, skew};
use crate::model::{Finding, Snapshot, Version, unknown};

pub const CHECK: Check = Check {
    id: "kubelet.version-skew",
    title: "The kubelet's version is outside what the API server supports",
    symptom: "Pods that use newer fields misbehave on this node, or an upgrade of the control plane is refused.",
    cause: "A kubelet must not be of a newer minor version than the API server. It may trail by three, or by two if it is older \
            than 1.25.",
    fix: "Upgrade the control plane first, then each kubelet, one minor version at a time.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    joined(snapshot)?;
    let kubelet = &snapshot.node.need()?.kubelet_version;
    let api = snapshot.api_version.need()?;
    let Some((kubelet, api)) = Version::parse(kubelet).zip(Version::parse(api)) else {
        return unknown(format!("cannot compare the versions `{kubelet}` and `{api}`"));
    };
    let Some((severity, summary)) = skew(kubelet, api) else {
        return Ok(Vec::new());
    };
    Ok(vec![
        Finding::new(severity, "kubelet", summary).fix(format!("# {}", CHECK.fix)),
    ])
}

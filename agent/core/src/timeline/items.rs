//! The things that the timeline tracks, as a snapshot and its report show them.

use crate::model::{
    CheckResult, Cni, CniFile, Network, Node, Record, Report, Severity, Snapshot, Status, Tracked, TrackedGroups,
    TrackedItems, keys,
};
use crate::text::list;

pub const FINDINGS: &str = "findings";

/// The kubelet's own groups are in `Kubelet::tracked`.
pub fn groups(snapshot: &Snapshot, report: &Report, last_findings: Option<&TrackedItems>) -> TrackedGroups {
    let runtime = snapshot.runtime.seen();
    let runtime_version = runtime.map(|runtime| Tracked::value(format!("{} {}", runtime.name, runtime.version)));
    let runtime_process = runtime.and_then(|runtime| runtime.process.clone());
    let seen = [
        ("machine", snapshot.host.seen().map(|host| host.tracked.clone())),
        ("runtime", runtime_version.map(|item| only("runtime version", item))),
        (
            "runtime process",
            runtime_process.map(|item| only("runtime process", item)),
        ),
        ("Node", snapshot.node.seen().map(node)),
        ("addresses", snapshot.network.seen().map(|network| addresses(network))),
        ("CNI", snapshot.cni.seen().map(|cni| cni_files(cni))),
        ("repairs", snapshot.history.seen().map(|records| repairs(records))),
        (FINDINGS, Some(findings(report, last_findings))),
    ];
    let mut groups = TrackedGroups::new();
    for (name, items) in seen {
        groups.extend(items.map(|items| (name.into(), items)));
    }
    groups
}

fn only(name: &str, item: Tracked) -> TrackedItems {
    TrackedItems::from([(name.into(), item)])
}

fn node(node: &Node) -> TrackedItems {
    let registered = Tracked::value(node.created_at.strftime("registered %F %TZ").to_string());
    let mut items = only("Node", registered.known_by(&node.uid).since(node.created_at));
    let taints = list(node.taints.iter().map(|taint| &taint.key));
    let ready = node.condition("Ready").map(|ready| ready.status.clone());
    let cordon = if node.unschedulable { "cordoned" } else { "" };
    for (name, value) in [
        ("kubelet version", node.kubelet_version.clone()),
        ("podCIDR", list(&node.pod_cidrs)),
        ("Node's addresses", list(&node.addresses)),
        ("Node is Ready", ready.unwrap_or_default()),
        ("Node's taints", taints),
        ("cordon", cordon.into()),
        (
            "policy label",
            node.labels.get(keys::POLICY).cloned().unwrap_or_default(),
        ),
    ] {
        if !value.is_empty() {
            items.insert(name.into(), Tracked::value(value));
        }
    }
    items
}

/// Devices of single pods come and go with them, and kube-proxy's holds every Service's address.
fn addresses(network: &Network) -> TrackedItems {
    let mut items = TrackedItems::new();
    for link in network.links.iter().filter(|link| link.name != "kube-ipvs0") {
        let lasting = link.addresses.iter().filter(|address| match address.addr() {
            std::net::IpAddr::V4(address) => !address.is_loopback(),
            std::net::IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        });
        let addresses = list(lasting);
        if !addresses.is_empty() {
            items.insert(format!("addresses of {}", link.name), Tracked::value(addresses));
        }
    }
    items
}

fn cni_files(cni: &Cni) -> TrackedItems {
    let mut items = TrackedItems::new();
    for file in &cni.files {
        let item = Tracked::value(describe_cni_file(file)).since(file.modified_at);
        items.insert(format!("CNI config {}", file.path), item);
    }
    if let Some(file) = cni.active_file() {
        items.insert("CNI config in use".into(), Tracked::value(&file.path));
    }
    items
}

/// Its time shows a change in a part that nodetend does not read, since that may hold a secret.
fn describe_cni_file(file: &CniFile) -> String {
    let mut parts = Vec::new();
    match &file.config {
        Ok(config) => {
            parts.push(format!("network {}", config.name));
            let plugins: Vec<_> = [&config.plugin].into_iter().chain(&config.chained).cloned().collect();
            parts.push(plugins.join("+"));
            parts.extend(config.ranges.iter().map(|range| range.subnet.to_string()));
            parts.extend(config.mtu.map(|mtu| format!("MTU {mtu}")));
        }
        Err(_) => parts.push("not valid".into()),
    }
    parts.push(file.modified_at.strftime("written %F %TZ").to_string());
    parts.join(", ")
}

/// The last run of each check.
fn repairs(records: &[Record]) -> TrackedItems {
    let mut items = TrackedItems::new();
    for record in records {
        let what = match &record.undoes {
            Some(plan) => format!("undo of plan {plan}"),
            None => format!("plan {}", record.plan.id),
        };
        let user = record.by.as_ref().map(|user| format!(", asked for by {user}"));
        let shown = format!("{what}: {}{}", record.state(), user.unwrap_or_default());
        let item = Tracked::value(shown).known_by(format!("{} {}", record.started_at, record.state()));
        items.insert(
            format!("repair of {}", record.plan.check()),
            item.since(record.finished_at.unwrap_or(record.started_at)),
        );
    }
    items
}

/// A fault that cannot be seen has not cleared, so its last state stays.
fn findings(report: &Report, last: Option<&TrackedItems>) -> TrackedItems {
    let mut items = TrackedItems::new();
    for check in &report.checks {
        let name = || format!("finding {}", check.id);
        let item = match check.status {
            Status::Unknown => last.and_then(|last| last.get(&name())).cloned(),
            _ => worst_finding(check),
        };
        items.extend(item.map(|item| (name(), item)));
    }
    items
}

/// Its figures may drift. It changes with its severity, its subject or its silence.
fn worst_finding(check: &CheckResult) -> Option<Tracked> {
    let serious = check
        .findings
        .iter()
        .filter(|finding| finding.severity >= Severity::Warning);
    let worst = serious.min_by_key(|finding| std::cmp::Reverse(finding.severity))?;
    let state = match check.status {
        Status::Silenced => "silenced",
        _ => worst.severity.name(),
    };
    Some(Tracked::value(format!("{state}: {}", worst.summary)).known_by(format!("{state} {}", worst.subject)))
}

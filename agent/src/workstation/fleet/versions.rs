//! Kubelets and the local kubectl, against the API server.

use std::collections::BTreeMap;
use std::time::Duration;

use super::FleetReport;
use crate::checks::kubelet::version_skew::CHECK;
use crate::facts::kubelet::skew;
use crate::model::{Finding, Severity, Version};

pub fn kubelets(report: &mut FleetReport, nodes: &BTreeMap<String, Vec<String>>, server: Option<Version>) {
    let Some(newest) = nodes.keys().filter_map(|version| Version::parse(version)).max() else {
        return;
    };
    for (version, names) in nodes {
        let Some(version) = Version::parse(version) else {
            continue;
        };
        for name in names {
            kubelet(report, name, version, newest, server);
        }
    }
}

fn kubelet(report: &mut FleetReport, node: &str, version: Version, newest: Version, server: Option<Version>) {
    if let Some((severity, detail)) = server.and_then(|server| skew(version, server)) {
        let finding = Finding::new(severity, node, detail).fix(format!("# {}", CHECK.fix));
        report.add(CHECK.id, CHECK.title, finding);
    } else if version < newest {
        let finding = Finding::new(Severity::Info, node, format!("{version}, while others run {newest}"))
            .fix("nodetend explain kubelet.exec-start  # if an upgrade should have reached them");
        report.add("fleet.kubelet-lag", "Kubelets lag the others", finding);
    } else if let Some(server) = server
        && server.minors_ahead(version) > 0
    {
        let finding = Finding::new(Severity::Info, node, format!("{version}, against {server}"));
        report.add(
            "fleet.kubelet-lag",
            "Kubelets lag the API server, within the policy",
            finding,
        );
    }
}

/// `None` where no kubectl is installed.
async fn kubectl_version() -> Option<Version> {
    let mut command = tokio::process::Command::new("kubectl");
    command
        .args(["version", "--client", "--output=json"])
        .kill_on_drop(true);
    let output = tokio::time::timeout(Duration::from_secs(10), command.output())
        .await
        .ok()?
        .ok()?;
    let printed: serde_json::Value = serde_json::from_slice(&output.stdout).ok()?;
    Version::parse(printed["clientVersion"]["gitVersion"].as_str()?)
}

pub async fn kubectl(report: &mut FleetReport, server: Option<Version>) {
    let Some(server) = server else { return };
    let Some(client) = kubectl_version().await else { return };
    if client.minors_ahead(server).abs() > 1 {
        let detail = format!(
            "{client} against the API server's {server}; more than one minor version apart, `kubectl apply` can fail with SchemaError"
        );
        let finding = Finding::new(Severity::Warning, "kubectl", detail)
            .fix(format!("# install kubectl {}.{}", server.major, server.minor));
        report.add(
            "fleet.kubectl-skew",
            "The kubectl on this machine does not match the cluster",
            finding,
        );
    }
}

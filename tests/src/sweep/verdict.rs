//! What `nodetend check` says of the subject.

use serde_json::Value;

use super::rig::Subject;

/// With the credentials that a deployed agent has.
const CHECK: &str =
    "/lab/agent/nodetend --config /etc/nodetend.yaml --kubeconfig /etc/nodetend.conf check --output json";

#[derive(Debug, Clone)]
pub struct Said {
    pub check: String,
    pub critical: bool,
    /// Another finding is its cause.
    pub is_effect: bool,
    /// Its summary and its evidence.
    pub text: String,
}

/// n1's end of the tunnel.
const STEADY_PEER: &str = "10.244.0.0";

/// They are peers too, and many of them are broken. Such a warning is true, and must not pass for the subject's verdict.
fn is_about_other_subjects(check: &Value, finding: &Value) -> bool {
    let probed = finding["evidence"]["probed"].as_array();
    let has_steady_peer = probed.is_some_and(|probed| probed.contains(&STEADY_PEER.into()));
    check["id"] == "network.reachability" && finding["severity"] == "warning" && !has_steady_peer
}

/// The warnings and critical findings.
pub(super) fn ask(subject: &Subject) -> Vec<Said> {
    let output = subject.node.output(CHECK);
    let Ok(report) = serde_json::from_slice::<Value>(&output.stdout) else {
        panic!("no report from nodetend: {}", String::from_utf8_lossy(&output.stderr));
    };
    let mut all = Vec::new();
    for check in report["checks"].as_array().expect("checks") {
        for finding in check["findings"].as_array().expect("findings") {
            if finding["severity"] == "info" || is_about_other_subjects(check, finding) {
                continue;
            }
            let summary = finding["summary"].as_str().expect("a summary");
            all.push(Said {
                check: check["id"].as_str().expect("an id").into(),
                critical: finding["severity"] == "critical",
                is_effect: finding["caused_by"].is_string(),
                text: format!("{summary} {}", finding["evidence"]),
            });
        }
    }
    all
}
